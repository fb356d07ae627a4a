"""What one update asks of an accelerator, counted without one: tiles, kernel launches and graph breaks.

The `meta` device gets an accelerator's tiles, and each operation that is not a view or an allocation is a launch.
The compiled loops are those that the compiler makes for a CPU.
"""

from functools import partial
from unittest import mock

import torch
from stfmetrics.engine.kernel import Kernel
from torch._dynamo.utils import counters
from torch._inductor import config, metrics
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks import comparisons
from benchmarks.timing import in_mode, print_header, print_row, start
from stfmetrics.engine import sweep


class Launches(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.count = 0

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        self.count += not operation.is_view and "empty" not in operation.name()
        return operation(*arguments, **keywords or {})


def eager_counts(metric, preds, target):
    """The tiles, the launches inside them, and the launches that add their sums to the state."""
    update, tiles, measure = in_mode("eager", partial(metric.update, preds, target)), [], Kernel._measure

    def counted(*arguments):
        before = launches.count
        measured = measure(*arguments)
        tiles.append(launches.count - before)
        return measured

    update()
    with Launches() as launches, mock.patch.object(Kernel, "_measure", counted):
        update()
    return len(tiles), sum(tiles), launches.count - sum(tiles)


def compiled_tiles(metric, preds, target):
    with mock.patch.object(sweep, "measure_batch", side_effect=sweep.measure_batch) as calls:
        in_mode("eager", partial(metric.update, preds, target))()
    kernel, _, memory = calls.call_args_list[0].args
    frames = target.shape[:3].numel()
    return -(-frames // kernel._tile_size(frames, memory, fused=True))


def compiled_counts(metric, preds, target):
    """The loops in one tile's code, and the graph breaks."""
    metrics.reset()
    counters.clear()
    with config.patch(fx_graph_cache=False):
        in_mode("compiled", partial(metric.update, preds[:1], target[:1]))()
    return metrics.generated_kernel_count, sum(counters["graph_break"].values())


def main():
    _, chosen = start(__doc__)
    eager, compiled = ["Eager tiles", "Eager launches", "Launches after the tiles"], ["Compiled tiles", "Loops a tile"]
    print_header("Work", "Shape", *eager, *compiled, "Graph breaks")
    for row in comparisons.on_gpu():
        if chosen(row.name):
            fields = row.data()
            unplaced = [torch.empty_like(x, device="meta") for x in fields]
            counts = *eager_counts(row.metric(), *unplaced), compiled_tiles(row.metric(), *unplaced)
            shape = " x ".join(map(str, fields[0].shape))
            print_row(row.name.split(", against")[0], shape, *counts, *compiled_counts(row.metric(), *fields))


if __name__ == "__main__":
    main()
