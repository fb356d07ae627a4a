"""The processes of a torchrun job. Without torchrun there is one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

import torch.distributed as dist

from stfmetrics.scoring.team import Team

# Ranks meet only at the end, and one may read far more slowly than another.
_LONGEST_WAIT = timedelta(days=1)
_FAILED = "stfmetrics/failed"


class Stopped(Exception):
    """The job has failed, and a rank has said why."""


@contextmanager
def joined() -> Iterator[Team]:
    """Join the job's other ranks. The first to meet bad input says so, and the rest stop in silence."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "RANK" not in os.environ:
        yield Team()
        return
    store, rank, size = next(dist.rendezvous("env://"))
    store = dist.PrefixStore(f"attempt {os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)
    # The state is small and is added up once, so gloo serves GPUs as well.
    dist.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=_LONGEST_WAIT)

    def stop_if_failed() -> None:
        """torchrun ends the other ranks of a failed one's node, but not those of other nodes."""
        if store.check([_FAILED]):
            raise Stopped

    try:
        yield Team(rank, size, stop_if_failed)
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
