"""Muon (Jordan et al. 2024) for convolution kernels, and AdamW for the other parameters."""

from typing import Any

import torch
from torch import Tensor, nn

from lamella_train.layers import has_fast_bfloat16

MOMENTUM = 0.95
WEIGHT_DECAY = 0.05
# The RMS of a typical AdamW update. Muon's is scaled to it, so they share one learning rate.
ADAM_UPDATE_RMS = 0.2


class Optimiser:
    """Replaces `torch.optim.Muon`, which rejects 4-D kernels and always uses bfloat16."""

    def __init__(self, network: nn.Module) -> None:
        parameters = dict(network.named_parameters())
        self.kernels = [p for name, p in parameters.items() if name.endswith("conv.weight")]
        self.momenta = [torch.zeros_like(kernel) for kernel in self.kernels]
        adam_parameters = [p for name, p in parameters.items() if not name.endswith("conv.weight")]
        self.adam = torch.optim.AdamW(
            adam_parameters, betas=(0.9, 0.99), weight_decay=0, fused=True
        )

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        """Applies the gradients and clears them."""
        self.adam.param_groups[0]["lr"] = learning_rate
        self.adam.step()
        self.adam.zero_grad()
        for kernel, momentum in zip(self.kernels, self.momenta, strict=True):
            assert kernel.grad is not None
            momentum.lerp_(kernel.grad, 1 - MOMENTUM)
            direction = orthogonalise(kernel.grad.lerp(momentum, MOMENTUM).flatten(1))
            update_scale = ADAM_UPDATE_RMS * max(direction.shape) ** 0.5
            kernel.mul_(1 - learning_rate * WEIGHT_DECAY)
            kernel.sub_(direction.reshape(kernel.shape), alpha=learning_rate * update_scale)
            kernel.grad = None

    def state_dict(self) -> dict[str, Any]:
        return {"momenta": self.momenta, "adam": self.adam.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for momentum, saved_momentum in zip(self.momenta, state["momenta"], strict=True):
            momentum.copy_(saved_momentum)
        self.adam.load_state_dict(state["adam"])


def orthogonalise(matrix: Tensor) -> Tensor:
    """Moves every singular value of `matrix` close to 1 by Newton-Schulz iteration."""
    matrix = matrix / (matrix.norm() + 1e-12)
    if has_fast_bfloat16(matrix.device):
        matrix = matrix.bfloat16()
    for _ in range(5):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=3.4445)
    return matrix.float()
