"""The time to write a report of 5 models and 100 channels, against that of the demo's."""

import contextlib
import io
import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

import torch
import xarray as xr

import stfmetrics as stf
from benchmarks.timing import against, best_times, print_header, print_row, start
from stfmetrics.cli import main as command
from stfmetrics.report import write_report

MODELS, CHANNELS, STARTS, GRID = 5, 100, 12, (8, 16)
TARGET = 3
#: Leads, regions, replicates, and whether there are maps and an example. The first is scored as the demo is.
CASES = {
    "8 leads, intervals, maps": (8, 0, 200, True),
    "40 leads, intervals, maps": (40, 0, 200, True),
    "8 leads, 13 regions": (8, 13, 0, False),
    "8 leads, 13 regions, intervals": (8, 13, 200, False),
}


def demo_report(folder):
    """The very call with which the demo writes its report."""
    with mock.patch("stfmetrics.scoring.run.write_report") as spy, contextlib.redirect_stdout(io.StringIO()):
        command(["demo", "--out", str(folder)])
    return partial(write_report, *spy.call_args.args, **spy.call_args.kwargs)


def large_report(folder, leads, regions, replicates, has_maps):
    random, channels = torch.Generator().manual_seed(0), [f"variable_{number}" for number in range(CHANNELS)]
    target = torch.randn(STARTS, leads, CHANNELS, *GRID, generator=random)
    masks = {f"region {number}": torch.rand(GRID, generator=random) < 0.7 for number in range(regions)}
    results, fields = {}, {"truth": target[0]}
    for number in range(MODELS):
        scores = {"rmse": stf.RMSE, "mae": stf.MAE, "bias": stf.Bias}
        members = {key: partial(score, regions=masks or None, bootstrap=replicates) for key, score in scores.items()}
        members |= {f"{key}_map": partial(score, per_cell=True) for key, score in scores.items() if has_maps}
        suite = stf.Suite(members, channels=channels)
        preds = target + (1 + number / 20) * torch.randn(target.shape, generator=random)
        suite.update(preds, target, sample_id=torch.arange(STARTS))
        results[f"model {number}"], fields[f"model {number}"] = suite.result(), preds[0]
    labels = {"model": list(fields), "lead": range(1, leads + 1), "channel": channels}
    example = xr.DataArray(torch.stack(list(fields.values())).numpy(), labels, (*labels, "y", "x"))
    return partial(write_report, results, folder, example=example if has_maps else None)


def main():
    arguments, is_chosen = start(__doc__)
    print_header("RMSE, MAE and bias", "Rows of scores.csv", "Page, MB", "Seconds", "The demo's", "Times as long")
    with tempfile.TemporaryDirectory() as name:
        demo, out = demo_report(Path(name, "demo")), Path(name, "large")
        for case in filter(is_chosen, CASES):
            calls = {"demo": demo, "large": large_report(out, *CASES[case])}
            times = best_times(calls, arguments.device, rounds=2, patience=4)
            rows, size = (out / "scores.csv").read_bytes().count(b"\n") - 1, (out / "report.html").stat().st_size
            seconds = (f"{times[one]:.2f}" for one in ("large", "demo"))
            ratio = against(times["large"] / times["demo"], TARGET, at_least=False)
            print_row(case, f"{rows:,}", f"{size / 1e6:.1f}", *seconds, ratio)


if __name__ == "__main__":
    main()
