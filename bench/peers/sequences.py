"""The peers of workloads/sequences.cpp."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from peers.harness import BF16, GPU, Step, Wrap, arange, autocast, peers_of, randint, randn, training
from torch import Tensor, nn

WIDTH, HEADS, VOCABULARY = 768, 12, 30522


class BertBlock(nn.Module):
    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH, 1e-12), nn.LayerNorm(WIDTH, 1e-12)

    def attend(self, x: Tensor, mask: Tensor) -> Tensor:
        q, k, v = (t.transpose(1, 2) for t in self.qkv(x).unflatten(-1, (3, HEADS, -1)).unbind(2))
        return F.scaled_dot_product_attention(q, k, v, mask, self.dropout).transpose(1, 2).flatten(2)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        x = self.norm1(x + F.dropout(self.out(self.attend(x, mask)), self.dropout))
        return self.norm2(x + F.dropout(self.down(F.gelu(self.up(x))), self.dropout))


class Bert(nn.Module):
    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        self.words, self.places, self.segments = (
            nn.Embedding(count, WIDTH) for count in (VOCABULARY, 512, 2)
        )
        self.norm = nn.LayerNorm(WIDTH, 1e-12)
        self.blocks = nn.ModuleList(BertBlock(dropout) for _ in range(12))

    def embed(self, ids: Tensor, segments: Tensor) -> Tensor:
        x = self.words(ids) + self.segments(segments) + self.places.weight[: ids.shape[1]]
        return F.dropout(self.norm(x), self.dropout)

    def on_padded_batch(self, wrap: Wrap, batch: int, length: int) -> Callable[[], Tensor]:
        """The sequences fill from half of the length to all of it."""
        ids, segments = randint(VOCABULARY, (batch, length)), randint(2, (batch, length))
        lengths = length // 2 + (arange(batch) + 1) * (length // 2) // batch
        mask = arange(length) < lengths.view(batch, 1, 1, 1)
        embed, forward = wrap(self.embed), wrap(BertBlock.forward)

        def run() -> Tensor:
            x = embed(ids, segments)
            for block in self.blocks:
                x = forward(block, x, mask)
            return x

        return run


def bert_infer(wrap: Wrap) -> Step:
    step: Step = torch.no_grad()(Bert(dropout=0).to(GPU, torch.half).on_padded_batch(wrap, 32, 384))
    return step


def bert_train(wrap: Wrap) -> Step:
    bert, head = Bert(dropout=0.1).to(GPU), nn.Linear(WIDTH, 2, device=GPU)
    encode, labels = bert.on_padded_batch(wrap, 32, 128), randint(2, (32,))

    def loss() -> Tensor:
        with autocast():
            return F.cross_entropy(head(encode()[:, 0]).float(), labels)

    parameters = [*bert.parameters(), *head.parameters()]
    return training(loss, torch.optim.AdamW(parameters, 2e-5, fused=True, capturable=True))


def lstm_train(wrap: Wrap) -> Step:
    """nn.LSTM is cuDNN's, and torch.compile does not take it."""
    lstm, (x, target) = nn.LSTM(512, 512, 2).to(GPU), randn(2, 128, 64, 512)
    error = wrap(lambda a, b: F.mse_loss(a, b))
    return training(lambda: error(lstm(x)[0], target), torch.optim.SGD(lstm.parameters(), 0.1, fused=True))


def mixture_of_experts(x: Tensor, router: Tensor, up: Tensor, down: Tensor) -> Tensor:
    tokens, experts = len(x), len(router)
    capacity = 2 * tokens // experts * 5 // 4
    slots = experts * capacity

    gates, chosen = F.linear(x, router).float().softmax(-1).topk(2)
    expert = chosen.reshape(1, -1)
    rank = (expert == arange(experts)[:, None]).cumsum(1).gather(0, expert) - 1
    slot = torch.where(rank < capacity, expert * capacity + rank, slots).flatten()
    token_in = (arange(slots + 1) % tokens).scatter(0, slot, arange(2 * tokens) // 2)

    sent = x.index_select(0, token_in[:slots]).view(experts, capacity, -1)
    results = torch.bmm(F.gelu(torch.bmm(sent, up)), down).view(slots, -1)
    weights = torch.where(slot.view(tokens, 2) < slots, gates, 0).to(x.dtype)
    return (results.index_select(0, slot.clamp(max=slots - 1)).view(tokens, 2, -1) * weights[..., None]).sum(
        1
    )


def moe_layer_train(wrap: Wrap) -> Step:
    shapes = (16, 1024), (16, 1024, 2048), (16, 2048, 1024)
    weights = [randn(shape, dtype=BF16).mul_(0.02).requires_grad_() for shape in shapes]
    x, target = randn(8192, 1024, dtype=BF16, requires_grad=True), randn(8192, 1024, dtype=BF16)
    error = wrap(lambda x, target: (mixture_of_experts(x, *weights) - target).float().square().mean())

    def loss() -> Tensor:
        x.grad = None
        return error(x, target)

    return training(loss, torch.optim.SGD(weights, 1e-3, fused=True))


WORKLOADS = peers_of(bert_infer, bert_train, lstm_train, moe_layer_train)
