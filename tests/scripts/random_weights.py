"""For the scripts that make a model with transformers."""

import torch


def perturb_vectors(model: torch.nn.Module) -> None:
    """A new model's biases are 0 and its gains 1, which would hide their being left out."""
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.ndim == 1:
                parameter += 0.1 * torch.randn_like(parameter)
