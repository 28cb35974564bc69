"""Muon (Jordan et al., 2024): momentum, with each weight matrix's update made orthogonal.

torch.optim.Muon takes no convolution weights, and works in bfloat16, which many processors only emulate.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

MOMENTUM, WEIGHT_DECAY = 0.7, 0.2
QUINTIC = (3.4445, -4.7750, 2.0315)
ADAM_RMS = 0.2
"""The typical size of Adam's update. Matching it lets one learning rate serve both (Liu et al., arXiv 2502.16982)."""


def orthogonalised(matrices: Tensor) -> Tensor:
    """Each matrix with its singular vectors kept and its singular values brought near 1, by Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    a, b, c = QUINTIC
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp_min(1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class Muon(torch.optim.Adam):
    """Muon for the weights of convolutions and linear layers. The last of those, and all the rest, stay with Adam."""

    def __init__(self, network: nn.Module, learning_rate: float, fused: bool) -> None:
        layers = [layer for layer in network.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]
        matrices = {id(layer.weight) for layer in layers[:-1]}
        groups = [[p for p in network.parameters() if (id(p) in matrices) == wanted] for wanted in (True, False)]
        super().__init__([{"params": group} for group in groups], learning_rate, fused=fused)
        self._step_supports_amp_scaling = False  # so that a loss scaler unscales the gradients first

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        self._step_matrices(**self.param_groups[0])
        super().step()
        return loss

    @torch.no_grad()
    def _step_matrices(self, params: list[Tensor], lr: float, **_: Any) -> None:
        by_shape = defaultdict(list)
        for weight in params:
            if weight.grad is not None:
                state = self.state[weight] or {"step": torch.zeros(()), "velocity": torch.zeros_like(weight)}
                self.state[weight] = state
                velocity = state["velocity"].mul_(MOMENTUM).add_(weight.grad)
                by_shape[weight.shape].append((weight, weight.grad.add(velocity, alpha=MOMENTUM).flatten(1)))
                weight.grad = None  # Adam skips it
        for pairs in by_shape.values():
            weights, directions = zip(*pairs, strict=True)
            for weight, update in zip(weights, orthogonalised(torch.stack(directions)), strict=True):
                size = lr * ADAM_RMS * math.sqrt(max(update.shape))
                weight.mul_(1 - lr * WEIGHT_DECAY).sub_(update.reshape(weight.shape), alpha=size)
