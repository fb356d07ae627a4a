"""Users' arrays as tensors, and arrays that stay fixed for a metric's life."""

import hashlib
from functools import cached_property, lru_cache
from typing import Any, Self
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor


def as_tensor(values: Any, name: str, keep_graph: bool = False) -> Tensor:
    """View `values` as a real tensor. The masked cells of a NumPy masked array become NaN."""
    if isinstance(values, Constant):
        return values.values
    if isinstance(values, Tensor):
        if values.is_complex():
            raise ValueError(f"`{name}` is complex. Pass real numbers.")
        values = values.detach() if values.requires_grad and not keep_graph else values
        # MPS has no float64, which the sums need.
        return values.cpu() if values.is_mps else values
    array = np.asanyarray(values)
    if array.dtype.kind not in "biuf":
        raise ValueError(
            f"`{name}` must be a tensor or an array of real numbers, not {type(values).__name__} ({array.dtype})."
        )
    if isinstance(array, np.ma.MaskedArray):
        array = np.where(array.mask, np.float32(np.nan), array.data) if np.ma.is_masked(array) else array.data
    dtype = np.dtype(np.float64) if array.itemsize > 8 else array.dtype.newbyteorder("=")
    shareable = array.flags.writeable and all(step >= 0 and step % array.itemsize == 0 for step in array.strides)
    return torch.from_numpy(array.astype(dtype, copy=not shareable))


def send(values: Tensor, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """Move a tensor without waiting for an accelerator."""
    if values.is_cpu and device.type == "cuda":
        # A copy even of a pinned source, which is read later, by when its owner may have refilled it.
        values = torch.empty_like(values, dtype=dtype, pin_memory=True).copy_(values)
    return values.to(device, dtype, non_blocking=device.type != "cpu")


@lru_cache(maxsize=4096)
def numbers_on(values: float | tuple[float, ...], device: torch.device, dtype: torch.dtype = torch.float64) -> Tensor:
    """A few Python numbers as a tensor that is sent to the device only once. Never write to it."""
    # A loss could not use a tensor that was made in inference mode.
    with torch.inference_mode(False):
        return send(torch.tensor(values, dtype=dtype, device="cpu"), device)


def digest(content: str | bytes) -> str:
    """A short hash that is the same in every process."""
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()[:12]


class Constant:
    """An array fixed at construction, such as a mask. It is equal by content, so it can be a statistic's setting.

    It is not a module buffer, because buffers are cast with the model and overwritten from rank 0.
    """

    values: Tensor
    shape: tuple[int, ...]
    _copies: dict[tuple[torch.device, torch.dtype], Tensor]

    def __new__(cls, values: Tensor) -> "Constant":
        exact = (values.float() if values.dtype == torch.bfloat16 else values).detach().cpu().contiguous()
        # The members of a suite are all given the same masks, and keep one copy.
        content = exact.dtype, exact.shape, hashlib.sha256(exact.numpy().data).digest()
        if (constant := _constants.get(content)) is None:
            constant = super().__new__(cls)
            constant.values, constant.shape, constant._copies = exact.clone(), tuple(exact.shape), {}
            _constants[content] = constant
        return constant

    def on(self, device: torch.device, dtype: torch.dtype) -> Tensor:
        """The values on a device. Never write to them."""
        if (device, dtype) not in self._copies:
            with torch.inference_mode(False):
                values = torch.asarray(self.values.numpy(), dtype=dtype, device="cpu")
                self._copies[device, dtype] = send(values, device)
        return self._copies[device, dtype]

    @cached_property
    def _label(self) -> str:
        """The same for equal values in any dtype. Saved results hold it, so it must never change."""
        hashed = hashlib.sha256()
        for part in self.values.flatten().split(2**16):
            hashed.update(part.double().numpy().data)
        return f"array({' x '.join(map(str, self.shape))}, {hashed.hexdigest()[:12]})"

    def __repr__(self) -> str:
        return self._label

    def __hash__(self) -> int:
        return hash(self._label)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and self._label == other._label

    def __reduce__(self) -> tuple[Any, ...]:
        return Constant, (self.values,)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


_constants: WeakValueDictionary[Any, Constant] = WeakValueDictionary()
