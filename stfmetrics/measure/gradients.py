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
        context.set_materialize_grads(False)
        return function(values).detach()

    @staticmethod
    def backward(context: Any, gradient: Tensor | None) -> tuple[None, None, Tensor | None]:
        adjoint, function = context.pair
        return None, None, None if gradient is None else linear(adjoint, function, gradient)


def soft_step(distance: Tensor, softness: Tensor) -> Tensor:
    """The sigmoid that stands for `distance > 0`."""
    return torch.nn.functional.threshold((distance / softness).clamp(min=_TAIL).sigmoid(), _LEAST_STEP, 0.0)


def guarded(sums: list[Tensor]) -> list[Tensor]:
    """Where a formula has no finite slope, as a root has none at 0, no gradient goes back into these sums."""
    if not (followed := [values for values in sums if values.requires_grad]):
        return sums
    copies = iter(_Guard.apply(*followed))
    return [next(copies) if values.requires_grad else values for values in sums]


class _Guard(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, *sums: Tensor) -> tuple[Tensor, ...]:
        return tuple(values.clone() for values in sums)

    @staticmethod
    def backward(_: Any, *given: Tensor) -> tuple[Tensor | None, ...]:
        gradients = [gradient.nan_to_num(0.0, 0.0, 0.0) for gradient in given]
        # Most formulas read one sum of several. A CPU can look without waiting, and spare the others' work.
        is_read = [not gradient.is_cpu or bool(gradient.any()) for gradient in gradients]
        # If none is, zeros go back, since DDP takes no gradient at all for a model that was not used.
        return tuple(x if read or not any(is_read) else None for x, read in zip(gradients, is_read, strict=True))
