"""One update in this checkout against another, such as the last release. Default settings, with a warm cache.

Each checkout runs in processes of its own, which take turns, and keeps its best time.
"""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import torch

import stfmetrics as stf
from benchmarks import comparisons, fields
from benchmarks.timing import best_times, in_mode, keep_freed_memory, print_header, print_row, start, warmed

IMAGES, VIL = partial(fields.images, *comparisons.RADAR), partial(fields.vil, *comparisons.RADAR)
WORK = {
    "MSE of a tiny batch": (stf.MSE, partial(fields.images, 2, 3, 1, 16, 16)),
    "MSE and MAE": (comparisons.errors, IMAGES),
    "CSI, 6 thresholds": (partial(stf.CSI, thresholds=comparisons.BYTES), VIL),
    "SSIM": (partial(stf.SSIM, data_range=1.0), IMAGES),
    "CRPS, 16 members": (stf.CRPS, partial(fields.images, 8, 1, 1, 256, 256, members=16)),
    "SEVIR preset": (stf.presets.sevir, VIL),
    "Sea-ice preset": (stf.presets.sea_ice, partial(fields.arctic, *comparisons.ARCTIC)),
}
WAYS = ("default", "eager")


def measure(names):
    keep_freed_memory()
    found = []
    for build, data in map(WORK.get, names):
        batch = data()
        calls = warmed(build, *batch), in_mode("eager", partial(build().update, *batch))
        found.append(list(best_times(dict(zip(WAYS, calls, strict=True)), torch.device("cpu"), patience=0.15).values()))
    return found


def measured_in(checkout, names):
    """This file, run on that checkout's package and helpers."""
    code = f"import runpy; print(runpy.run_path({__file__!r})['measure']({names!r}))"
    variables = os.environ | {"PYTHONPATH": str(checkout)}
    return json.loads(subprocess.check_output([sys.executable, "-c", code], cwd=checkout, env=variables))


def main():
    arguments, chosen = start(__doc__, other={"type": Path, "required": True}, rounds={"type": int, "default": 4})
    names, checkouts = list(filter(chosen, WORK)), (arguments.other.resolve(), Path(__file__).parents[1])
    times = torch.tensor([[measured_in(one, names) for one in checkouts] for _ in range(arguments.rounds)]).amin(0)
    print_header("Work", *(f"{way.capitalize()}, {column}" for way in WAYS for column in ("other, ms", "ms", "ratio")))
    for name, by_way in zip(names, times.permute(1, 2, 0).tolist(), strict=True):
        print_row(name, *(f"{x:.3g}" for other, ours in by_way for x in (1e3 * other, 1e3 * ours, ours / other)))


if __name__ == "__main__":
    main()
