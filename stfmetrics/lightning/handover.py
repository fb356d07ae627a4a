"""Carries a callback's results from a worker of `ddp_fork` or `ddp_spawn` to the process that started it.

Lightning sends back no callback, but it does send `trainer.state`. A parcel put there delivers itself when it is
unpickled, to the callback that has its address.
"""

import io
import uuid
import weakref
from collections.abc import Mapping
from typing import Any, Self

import torch

from stfmetrics.results.result import Result

_receivers: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


def register(receiver: Any, address: str | None = None) -> str:
    """An address for `receiver.receive`. A copy in another process keeps the one it had, and others get their own."""
    if address is None or address in _receivers:
        address = uuid.uuid4().hex
    _receivers[address] = receiver
    return address


class Parcel:
    def __init__(self, address: str, results: Mapping[str, Result]) -> None:
        self.address, self.results = address, results

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        # Only sums, since a class made in a notebook may not pickle. As bytes, since a tensor dies with its process.
        content = io.BytesIO()
        torch.save({name: result.tallies.to_tensors() for name, result in self.results.items()}, content)
        return _deliver, (self.address, content.getvalue())


def _deliver(address: str, content: bytes) -> None:
    if (receiver := _receivers.get(address)) is not None:
        receiver.receive(torch.load(io.BytesIO(content), weights_only=True))
