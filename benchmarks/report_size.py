"""The time to write a report of 5 models and 100 channels, against that of the demo's."""

import contextlib
import io
import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

import torch

import stfmetrics as stf
from benchmarks.timing import against, best_times, print_header, print_row, start
from stfmetrics.cli import main as command
from stfmetrics.report import write_report

MODELS, CHANNELS, STARTS, GRID = 5, 100, 12, (4, 8)
TARGET = 3
#: Leads, regions and replicates. The first is scored as the demo is.
CASES = {
    "8 leads, intervals": (8, 0, 200),
    "40 leads": (40, 0, 0),
    "40 leads, intervals": (40, 0, 200),
    "8 leads, 13 regions": (8, 13, 0),
}


def demo_report(folder):
    """The very call with which the demo writes its report."""
    with mock.patch("stfmetrics.scoring.run.write_report") as spy, contextlib.redirect_stdout(io.StringIO()):
        command(["demo", "--out", str(folder)])
    return partial(write_report, *spy.call_args.args, **spy.call_args.kwargs)


def many_channels(leads, regions, replicates):
    random = torch.Generator().manual_seed(0)
    target = torch.randn(STARTS, leads, CHANNELS, *GRID, generator=random)
    options = {
        "channels": [f"variable_{number}" for number in range(CHANNELS)],
        "regions": {f"region {n}": torch.rand(GRID, generator=random) < 0.7 for n in range(regions)} or None,
        "bootstrap": replicates,
    }
    results = {}
    for number in range(MODELS):
        suite = stf.presets.basic(only=["rmse", "mae", "bias"], **options)
        error = (1 + number / 20) * torch.randn(target.shape, generator=random)
        suite.update(target + error, target, sample_id=torch.arange(STARTS))
        results[f"model {number}"] = suite.result()
    return results


def main():
    arguments, is_chosen = start(__doc__)
    print_header("RMSE, MAE and bias", "Rows of scores.csv", "Page, MB", "Seconds", "The demo's", "Times as long")
    with tempfile.TemporaryDirectory() as name:
        demo, out = demo_report(Path(name, "demo")), Path(name, "large")
        for case in filter(is_chosen, CASES):
            calls = {"demo": demo, "large": partial(write_report, many_channels(*CASES[case]), out)}
            times = best_times(calls, arguments.device, rounds=2, patience=4)
            rows, size = (out / "scores.csv").read_bytes().count(b"\n") - 1, (out / "report.html").stat().st_size
            seconds = (f"{times[one]:.2f}" for one in ("large", "demo"))
            ratio = against(times["large"] / times["demo"], TARGET, at_least=False)
            print_row(case, f"{rows:,}", f"{size / 1e6:.1f}", *seconds, ratio)


if __name__ == "__main__":
    main()
