#include "models/generator.h"

#include <snug/snug.h>

#include <algorithm>
#include <bit>
#include <cmath>

namespace example {

using namespace snug;

namespace {

/// Kernels are compiled for their shapes, so prompts of many lengths should share a few sizes.
int64_t common_size(int64_t size, int64_t least) {
  return std::max(static_cast<int64_t>(std::bit_ceil<uint64_t>(size)), least);
}

void check_prompt(const Decoder& model, const std::vector<int64_t>& prompt) {
  if (prompt.empty()) throw Error("the prompt has no tokens");
  if (std::ssize(prompt) > model.most_positions()) {
    throw Error(fmt::format("the prompt has {} tokens, and the model takes at most {}", prompt.size(),
                            model.most_positions()));
  }
  for (const int64_t id : prompt) {
    if (id >= 0 && id < model.vocabulary()) continue;
    throw IndexError(
        fmt::format("the prompt has token {}, and the model only {} tokens: the tokenizer is not its own", id,
                    model.vocabulary()));
  }
}

struct Sizes {
  int64_t most_tokens;
  /// With its padding.
  int64_t last_chunk;
  /// Of the cache.
  int64_t capacity;
};

Sizes sizes_for(const Decoder& model, const std::vector<int64_t>& prompt, const GeneratorOptions& options) {
  check_prompt(model, prompt);
  if (options.max_tokens < 1 || options.chunk < 1)
    throw Error("a generator's max_tokens and chunk must be at least 1");
  if (!std::isfinite(options.repetition_penalty) || options.repetition_penalty <= 0)
    throw Error(
        fmt::format("the repetition penalty must be finite and above 0, not {}", options.repetition_penalty));
  const int64_t length = std::ssize(prompt);
  const int64_t limit = model.most_positions();
  // The last token is never fed back, so it needs no position.
  const int64_t most_tokens = std::min(options.max_tokens, limit - length + 1);
  const int64_t whole_chunks = (length - 1) / options.chunk * options.chunk;
  const int64_t rest = length - whole_chunks;
  const int64_t last_chunk = std::min(
      {default_device().is_cuda() ? common_size(rest, 16) : rest, options.chunk, limit - whole_chunks});
  const int64_t used = std::max(whole_chunks + last_chunk, length + most_tokens - 1);
  return {most_tokens, last_chunk, std::min(round_up(used, 256), limit)};
}

Tensor penalize(const Tensor& logits, const Tensor& is_used, double penalty) {
  if (!is_used.defined()) return logits;
  const Tensor wide = logits.to(compute_dtype(logits.dtype()));
  return where(is_used, where(wide < 0, wide * penalty, wide / penalty), wide);
}

}  // namespace

int64_t Generator::cache_capacity(const Decoder& model, const std::vector<int64_t>& prompt,
                                  const GeneratorOptions& options) {
  return sizes_for(model, prompt, options).capacity;
}

Generator::Generator(const Decoder& model, std::vector<int64_t> prompt, const GeneratorOptions& options)
    : prompt_(std::move(prompt)),
      chunk_(options.chunk),
      pool_(default_device(), {.budget = options.budget}),
      position_(zeros({}, i64).set_name("position")) {
  const Sizes sizes = sizes_for(model, prompt_, options);
  most_tokens_ = sizes.most_tokens;
  const Cache cache = model.make_cache(1, sizes.capacity);
  const Tensor token = zeros({1, 1}, i64).set_name("token");
  if (options.repetition_penalty != 1)
    is_used_ = zeros({model.vocabulary()}, boolean).set_name("used tokens");
  const auto advance = [&](const Tensor& tokens, const Tensor& last) {
    if (is_used_.defined() && !last.defined()) index_put(is_used_, tokens, true);
    Tensor next = categorical(
        penalize(model.next_logits(tokens, position_, cache, last), is_used_, options.repetition_penalty),
        options.sampling);
    token.assign(next);
    position_ += last.defined() ? Operand(last + 1) : Operand(1);
    return next;
  };
  prefill_ =
      capture_buckets(pool_, {std::ssize(prompt_) > chunk_ ? chunk_ : sizes.last_chunk, sizes.last_chunk},
                      advance, Spec{{1, varying}, i64}, Spec{{}, i64});
  if (most_tokens_ > 1) decode_ = pool_.capture([&] { return advance(token, {}); });
}

Tensor Generator::prefill() const {
  position_.assign(0);
  if (is_used_.defined()) index_put(is_used_.assign(false), from_vector(prompt_), true);
  Tensor next;
  for (auto first = prompt_.begin(); first != prompt_.end();) {
    const int64_t count = std::min(chunk_, prompt_.end() - first);
    next = prefill_(from_bytes(&*first, {1, count}, i64), from_vector({count - 1}, {}));
    first += count;
  }
  return next;
}

void Generator::run(const std::function<bool(int64_t)>& take) const {
  const Stream reading(default_device());
  const auto read = [&](const Tensor& token) {
    const StreamScope scope(reading);
    return token.item<int64_t>();
  };
  // A GPU is given the next step before this token is read, on another stream, so that it never waits for the
  // host.
  const bool runs_ahead = default_device().is_cuda();
  Tensor token = prefill();
  for (int64_t left = most_tokens_ - 1;; --left) {
    const Tensor ahead = runs_ahead && left > 0 ? decode_() : Tensor();
    if (!take(read(token)) || left == 0) return;
    token = runs_ahead ? ahead : decode_();
  }
}

}  // namespace example
