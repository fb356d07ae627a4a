"""Finds the full values behind tensors that a precision plugin or FSDP has rounded to 16 bits."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import Tensor

_NARROW = (torch.float16, torch.bfloat16)


class _Recorder:
    """Stands in for the plugin's `convert_input`, which casts a batch before any hook sees it."""

    def __init__(self, convert: Callable[[Any], Any]) -> None:
        self.convert, self.batch = convert, None

    def __call__(self, batch: Any) -> Any:
        self.batch = batch
        return self.convert(batch)


class Originals:
    """The current batch as the dataloader gave it, for one epoch."""

    def __init__(self, trainer: Trainer) -> None:
        plugin = self._plugin = trainer.precision_plugin
        if not isinstance(plugin.convert_input, _Recorder):
            vars(plugin)["convert_input"] = _Recorder(plugin.convert_input)
        # FSDP casts the step's arguments itself, after every hook, to the dtype of its parameters.
        sharded = getattr(trainer.strategy, "mixed_precision_config", None)
        self._late_cast = sharded.param_dtype if sharded is not None and sharded.cast_root_forward_inputs else None
        #: What the batch is rounded to, if it is.
        self.narrow: torch.dtype | None = None
        self._tensors: list[Tensor] = []
        #: By the address of its cast on the device.
        self._sources: dict[int, Tensor] = {}

    def close(self) -> None:
        if isinstance(recorder := self._plugin.convert_input, _Recorder):
            vars(self._plugin)["convert_input"] = recorder.convert

    def start_batch(self, on_device: Any) -> None:
        loaded, moved = (list(_floats(x)) for x in (getattr(self._plugin.convert_input, "batch", None), on_device))
        casts = Counter(values.dtype for values in moved) - Counter(values.dtype for values in loaded)
        self.narrow = next((dtype for dtype in (*casts, self._late_cast) if dtype in _NARROW), None)
        if self.narrow is not None:
            self._tensors = loaded + [values for values in moved if values.dtype not in _NARROW]
            self._sources = dict(zip(map(_address, moved), loaded, strict=True)) if len(moved) == len(loaded) else {}

    def find(self, values: Any) -> Tensor | None:
        """The original of a tensor of the batch, or of any view of one. Checking its values waits for the device."""
        if self.narrow is None or not isinstance(values, Tensor) or not values.is_floating_point():
            return None
        if (found := self._view_in(self._sources.get(_address(values)), values)) is not None:
            return found
        # A later copy, such as FSDP's, is known only by its values, and two tensors may round alike.
        views = [view for whole in self._tensors if (view := self._view_in(whole, values)) is not None]
        return views[0] if views and all(_same(views[0].float(), view.float()) for view in views[1:]) else None

    def _view_in(self, whole: Tensor | None, values: Tensor) -> Tensor | None:
        if whole is None or values.untyped_storage().nbytes() != whole.numel() * values.itemsize:
            return None
        # A cast lays its copy out as `empty_like` does, so the view has the same strides in both.
        copy = torch.empty_like(whole, device=values.device).copy_(whole)
        view = copy.as_strided(values.shape, values.stride(), values.storage_offset())
        return view if _same(view.to(self.narrow), values) else None

    def looks_rounded(self, values: Tensor) -> bool:
        if self.narrow is None or not values.is_floating_point():
            return False
        return values.dtype in _NARROW or _same(values.to(self.narrow), values)


def _address(values: Tensor) -> int:
    return values.untyped_storage().data_ptr()


def _same(first: Tensor, second: Tensor) -> bool:
    return bool(((first == second) | (first.isnan() & second.isnan())).all())


def _floats(batch: Any) -> Iterator[Tensor]:
    """In the containers that Lightning's casts look into."""
    if isinstance(batch, Tensor):
        if batch.is_floating_point() and batch.layout == torch.strided:
            yield batch
    elif isinstance(batch, Mapping | list | tuple):
        for item in batch.values() if isinstance(batch, Mapping) else batch:
            yield from _floats(item)
    elif is_dataclass(batch):
        yield from _floats([getattr(batch, field.name, None) for field in fields(batch)])
