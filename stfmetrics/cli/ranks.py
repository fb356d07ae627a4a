"""The processes of a torchrun job. Without torchrun there is one."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

BAD_INPUT = 2
# Ranks meet only at the end, and one may read far more slowly than another.
_LONGEST_WAIT = timedelta(days=1)
_FAILED = "stfmetrics/failed"


class Stopped(Exception):
    """The job has failed, and a rank has said why."""


def complain(error: BaseException) -> None:
    print(f"Error: {error}", file=sys.stderr, flush=True)


def share(items: range, index: int, count: int) -> range:
    """One of `count` nearly equal runs. Neighbouring starts stay together, since they share their truth."""
    return items[len(items) * index // count : len(items) * (index + 1) // count]


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    size: int = 1
    store: Any = None

    def device(self, name: str | None) -> torch.device:
        if name == "cuda" and not torch.cuda.is_available():
            raise ValueError("--device is cuda, but PyTorch finds no GPU. Pass --device cpu.")
        if name == "cpu" or not torch.cuda.is_available():
            return torch.device("cpu")
        index = int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count()
        torch.cuda.set_device(index)
        return torch.device("cuda", index)

    def stop_if_failed(self) -> None:
        """torchrun ends the other ranks of a failed one's node, but not those of other nodes."""
        if self.store is not None and self.store.check([_FAILED]):
            raise Stopped

    def gather(self, value: Any) -> list[Any]:
        gathered = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(gathered, value)
        return gathered


@contextmanager
def joined() -> Iterator[Ranks]:
    """Join the job's other ranks. The first to meet bad input says so, and the rest stop in silence."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "RANK" not in os.environ:
        yield Ranks()
        return
    store, rank, size = next(dist.rendezvous("env://"))
    store = dist.PrefixStore(f"attempt {os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)
    # The state is small and is added up once, so gloo serves GPUs as well.
    dist.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=_LONGEST_WAIT)
    try:
        yield Ranks(rank, size, store)
    except Exception as error:
        is_first = isinstance(error, ValueError | OSError) and not isinstance(error, dist.DistError)
        # The store goes down with the node that holds it.
        with suppress(dist.DistError):
            is_first = store.add(_FAILED, 1) == 1
        if is_first:
            raise
        raise Stopped from None
    finally:
        dist.destroy_process_group()
