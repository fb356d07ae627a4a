"""What a loss needs: gradients of the operations that autograd cannot follow, or follows slowly."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

MapFunction = Callable[[Tensor], Tensor]

# A sigmoid's far tail is exactly 0, so that a dry frame has no events, and no sum is too small to divide by.
_LEAST_STEP, _TAIL = 1e-12, -40.0


def without_gradient(values: Tensor) -> Tensor:
    # Only if needed, so that traces stay short.
    return values.detach() if values.requires_grad else values


def linear(function: MapFunction, adjoint: MapFunction, values: Tensor) -> Tensor:
    """A linear function of a map, whose gradient is its adjoint."""
    return _Linear.apply(function, adjoint, values) if values.requires_grad else function(values)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, function: MapFunction, adjoint: MapFunction, values: Tensor) -> Tensor:
        context.pair = adjoint, function
        return function(values).detach()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, None, Tensor]:  # type: ignore[override]
        return None, None, linear(*context.pair, gradient)


def soft_step(distance: Tensor, softness: Tensor) -> Tensor:
    """The sigmoid that stands for `distance > 0`."""
    return torch.nn.functional.threshold((distance / softness).clamp(min=_TAIL).sigmoid(), _LEAST_STEP, 0.0)


def block_undefined_gradients(sums: Tensor) -> None:
    """Where a formula has no finite slope, as a root has none at 0, no gradient goes back into its sums."""
    if sums.requires_grad:
        sums.register_hook(lambda gradient: None if gradient is None else gradient.nan_to_num(0.0, 0.0, 0.0))
