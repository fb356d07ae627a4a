"""A network that scores frames, kept apart from the user's model."""

import copy
from typing import Any, Self

import torch
from torch import Tensor

from stfmetrics.core.keys import array_label
from stfmetrics.measure.arrays import digest


class Network:
    """A copy of a module as it is now, which runs in eval mode and float32 on its inputs' device.

    It is no module itself, so it enters no checkpoint or optimiser, and no cast or `train()` reaches it.
    """

    def __init__(self, module: torch.nn.Module) -> None:
        weights = [array_label(values) for values in module.state_dict().values() if isinstance(values, Tensor)]
        self._module, self._label = module, digest(repr([module, weights]))
        self._copy = copy.deepcopy(module).float().eval()
        self._by_device: dict[torch.device, torch.nn.Module] = {}

    def __call__(self, preds: Tensor, target: Tensor) -> Any:
        if preds.device not in self._by_device:
            own = (*self._copy.parameters(), *self._copy.buffers())
            is_there = all(values.device == preds.device for values in own)
            self._by_device[preds.device] = self._copy if is_there else copy.deepcopy(self._copy).to(preds.device)
        return self._by_device[preds.device](preds.float(), target.float())

    def __repr__(self) -> str:
        """The same in every process for the same layers and weights, since saved sums are found by it."""
        return f"network({self._label})"

    def __hash__(self) -> int:
        return hash(self._label)

    def __eq__(self, other: object) -> bool:
        # Two modules with the same layers and weights may still compute different things.
        return isinstance(other, Network) and self._module is other._module and self._label == other._label

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_by_device": {}}
