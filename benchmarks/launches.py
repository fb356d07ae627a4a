"""What one compiled update asks of a GPU, counted without one: kernel launches, and bytes moved over the inputs'."""

import logging

from benchmarks import comparisons
from benchmarks.rehearsal import rehearsing
from benchmarks.timing import against, print_header, print_row, start
from stfmetrics.engine.inputs import read_batches

LIMITS = {
    "MSE": (3, 1.2),
    "CSI": (3, 1.2),
    "Video preset": (12, 8),
    "Sea-ice preset": (25, 10),
    "SEVIR preset": (25, 10),
    "Nowcast preset": (40, 25),
}


def main():
    _, chosen = start(__doc__)
    logging.getLogger("stfmetrics").setLevel(logging.ERROR)
    print_header("Work", "Shape", "Tiles", "Launches for each (limit)", "Bytes moved over the inputs' (limit)")
    for row in comparisons.on_gpu():
        name = row.name.partition(",")[0]
        if not chosen(name) or name not in LIMITS:
            continue
        preds, target = row.data()
        with rehearsing(run=False) as lowered:
            row.metric().update(preds[:1], target[:1])
        (graph,), (most_launches, most_bytes) = lowered, LIMITS[name]
        launches = against(graph.launches, most_launches, at_least=False)
        moved = against(graph.moved_bytes / graph.input_bytes, most_bytes, at_least=False)
        print_row(name, " x ".join(map(str, preds.shape)), tiles(row.metric(), preds, target), launches, moved)


def tiles(metric, preds, target):
    """Into how many pieces the engine would cut the batch for compiled code."""
    (statistic_set,) = getattr(metric, "statistic_sets", None) or [metric.statistic_set]
    (batch,) = read_batches(statistic_set.setup, statistic_set.keys, preds.to("meta"), target.to("meta"), {})
    ((plan, _),) = statistic_set.plans_for(batch, "0")
    samples = plan.measurer.tile_frames(batch, compiled=True) // target.shape[1:3].numel()
    return -(-len(target) // samples)


if __name__ == "__main__":
    main()
