"""The processes that score a run together. Without a process group there is one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch.distributed as dist


def share(items: range, index: int, count: int) -> range:
    """One of `count` nearly equal runs. Neighbouring starts stay together, since they share their truth."""
    return items[len(items) * index // count : len(items) * (index + 1) // count]


@dataclass(frozen=True)
class Team:
    rank: int = 0
    size: int = 1
    #: Called between batches, to raise if another rank has failed.
    stop_if_failed: Callable[[], None] = lambda: None

    @classmethod
    def current(cls) -> "Team":
        return cls(dist.get_rank(), dist.get_world_size()) if dist.is_available() and dist.is_initialized() else cls()

    def gather(self, value: Any) -> list[Any]:
        gathered = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(gathered, value)
        return gathered
