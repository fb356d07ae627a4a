"""Every preset and option in a whole run: Lightning's callback, `stf.score`, the command, and its report.

Each stands beside a plain loop of `update` over as much data. All run eagerly, as a run starts, and without imports.
"""

import contextlib
import io
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import xarray as xr

import stfmetrics as stf
from benchmarks import fields, survey
from benchmarks.runs import through_lightning
from benchmarks.timing import in_mode, print_header, print_row, start
from stfmetrics.cli import main as command
from stfmetrics.scoring.cell_maps import add_maps

BATCHES = 8
# What the files cannot tell a preset.
SETTINGS = {"sevir": {"data_range": 1}, "rainnet": {"pixel_size": 1}, "ensemble": {"thresholds": [0.3, 0.6]}}


def write_files(folder, case, shape):
    """It gives the keywords of `stf.score` for each option."""
    samples, leads, _, height, width = shape
    starts, members = samples * BATCHES, survey.MEMBERS if case.is_ensemble else None
    preds, target = fields.images(starts + leads, leads, height, width, members=members)
    times = pd.date_range("2021-01-20", periods=starts + leads)
    grid = {"lat": np.linspace(-60, 60, height), "lon": np.arange(width) * 360 / width}
    axes = {"init_time": times[:starts], "member": range(members or 1), "lead_time": times[1 : leads + 1] - times[0]}
    forecast = preds[:starts] if members else preds[:starts, None]
    for name, values, coords in [
        ("model", forecast, axes | grid),
        ("truth", target[:, 0], {"time": times} | grid),
        ("regions", 1 + torch.stack(list(fields.sectors(7, height, width).values())).byte().argmax(0), grid),
    ]:
        xr.DataArray(values.numpy(), coords, tuple(coords), "field").squeeze(drop=True).to_netcdf(folder / f"{name}.nc")
    return {
        "plain": {},
        "maps": {"maps": True},
        "regions": {"regions": str(folder / "regions.nc")},
        "groups": {"group_by": "month"},
        "bootstrap": {"bootstrap": 500, "block": 1},
    }


def seconds(call, *arguments, **keywords):
    began = time.perf_counter()
    call(*arguments, **keywords)
    return time.perf_counter() - began


def run_command(folder, preset, keywords, *more):
    words = ["score", str(folder / "model.nc"), "--truth", str(folder / "truth.nc"), "--preset", preset, *more]
    for name, value in keywords.items():
        words += [f"--{name.replace('_', '-')}", *[str(value)] * (value is not True)]
    for name, value in SETTINGS.get(preset, {}).items():
        words += ["--set", f"{name}={','.join(map(str, np.ravel(value)))}"]
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as said:
        if command(words):
            raise ValueError(said.getvalue())


def costs(case, shape, option, folder, keywords):
    build, batch, further = survey.with_option(case, shape, option, torch.device("cpu"))
    suite, template, preset = build(), build(), case.cls.__name__
    if "maps" in keywords:
        add_maps(suite)
        add_maps(template)

    def loop():
        for _ in range(BATCHES):
            suite.update(*batch, **further)
        suite.result()

    files = partial(stf.score, folder / "model.nc", folder / "truth.nc", preset, settings=SETTINGS.get(preset))
    calls = [
        loop,
        through_lightning(template, *batch, BATCHES, "callback", **further),
        partial(files, **keywords),
        partial(run_command, folder, preset, keywords),
    ]
    times = [min(seconds(call) for _ in range(2)) for call in calls]
    with tempfile.TemporaryDirectory() as out:
        return [*times, seconds(run_command, folder, preset, keywords, "--out", out) - times[-1]]


def main():
    arguments, chosen = start(__doc__, sizes={"nargs": "+", "choices": list(survey.SIZES), "default": survey.SIZES})
    for size in arguments.sizes:
        print_header(f"Seconds, {size}", "`update` and `result`", "Callback", "`stf.score`", "Command", "Its report")
        for case in survey.PRESETS:
            with tempfile.TemporaryDirectory() as folder:
                for option, keywords in write_files(Path(folder), case, survey.SIZES[size]).items():
                    if chosen(name := f"{case}, {option}"):
                        row = partial(costs, case, survey.SIZES[size], option, Path(folder), keywords)
                        try:
                            print_row(name, *(f"{x:.3f}" for x in in_mode("eager", row)()))
                        except ValueError as error:
                            print_row(name, f"Refused: {str(error).strip()}")


if __name__ == "__main__":
    main()
