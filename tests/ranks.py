"""Runs a function on several real ranks."""

import datetime
import pickle

import torch
import torch.distributed as dist


def _run_rank(rank, work, count, backend, folder):
    torch.set_num_threads(1)
    if backend == "nccl":
        torch.cuda.set_device(rank)
    timeout = datetime.timedelta(seconds=120)
    dist.init_process_group(backend, (folder / "store").as_uri(), timeout, world_size=count, rank=rank)
    (folder / str(rank)).write_bytes(pickle.dumps(work(rank)))
    dist.destroy_process_group()


def on_ranks(work, count, folder, backend="gloo"):
    """What `work(rank)` returns on each rank."""
    torch.multiprocessing.spawn(_run_rank, (work, count, backend, folder), nprocs=count)
    return [pickle.loads((folder / str(rank)).read_bytes()) for rank in range(count)]
