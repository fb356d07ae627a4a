"""`stfmetrics score` from command to report, beside an xarray script, only reading and only scoring.

Each is a process of its own. Imports are inside the functions, so that none pays for another's libraries.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

LEADS, SIZE = 12, 256
THRESHOLDS, WINDOWS = (0.1, 1.0, 5.0), (5, 17, 33)
START_BYTES = 4 * LEADS * SIZE * SIZE
# The starts that make up one of the command's batches.
BATCH = 8
ERRORS = ["mae", "rmse", "bias"]
EVENTS = {"csi": "CSI", "pod": "POD", "far": "FAR", "ets": "ETS", "hss": "HSS", "frequency_bias": "BIAS"}
#: Scoring takes most of the time of the first, and reading of the second.
CASES = {"nowcast": [*ERRORS, *EVENTS, "fss"], "errors": ERRORS}
TARGETS = {"nowcast": 20, "errors": 5}


def write_files(folder, starts):
    """Radar every 5 minutes, and a forecast from each time that drifts further from it with the lead."""
    import netCDF4

    from benchmarks import fields

    def create(name, axes):
        file = netCDF4.Dataset(folder / name, "w")
        for axis, (values, units) in (axes | dict.fromkeys("yx", (np.arange(SIZE), "km"))).items():
            file.createDimension(axis, len(values))
            file.createVariable(axis, "i4", axis).units = units
            file[axis][:] = values
        file.createVariable("rain", "f4", tuple(file.dimensions), fill_value=np.nan).units = "mm/h"
        return file

    folder.mkdir()
    # The frames repeat, so that a file of any length is written in little memory.
    forecast, truth = (field.numpy() for field in fields.rain(61, SIZE, SIZE))
    minutes, since = 5 * np.arange(starts + LEADS), "minutes since 2024-06-01"
    with create("truth.nc", {"time": (minutes, since)}) as file:
        for moment in range(len(minutes)):
            file["rain"][moment] = truth[moment % len(truth)]
    axes = {"init_time": (minutes[:starts], since), "lead_time": (minutes[1 : LEADS + 1], "minutes")}
    with create("model.nc", axes) as file:
        for start in range(starts):
            frames = [np.roll(forecast[(start + lead) % len(truth)], lead, -1) for lead in range(1, LEADS + 1)]
            file["rain"][start] = np.stack(frames)


def script(folder, keys):
    """What a careful user writes: a few starts at a time, into `scores` and the accumulators of pysteps."""
    import xarray as xr
    from scores import continuous

    if "fss" in keys:
        from pysteps.verification import detcatscores, spatialscores

        tables = [[detcatscores.det_cat_fct_init(level) for level in THRESHOLDS] for _ in range(LEADS)]
        fractions = [[spatialscores.fss_init(x, size) for x in THRESHOLDS for size in WINDOWS] for _ in range(LEADS)]
    model = xr.open_dataarray(folder / "model.nc", decode_timedelta=True)
    truth = xr.open_dataarray(folder / "truth.nc")
    errors = {"mae": continuous.mae, "rmse": continuous.mse, "bias": continuous.additive_bias}
    found = dict.fromkeys(errors, 0.0)
    for first in range(0, len(model), BATCH):
        forecast = model[first : first + BATCH].load()
        valid = forecast.init_time + forecast.lead_time
        observed = truth.sel(time=slice(valid.min(), valid.max())).load().sel(time=valid)
        for key, score in errors.items():
            mean = score(forecast, observed, preserve_dims=["lead_time"]).values.astype(float)
            found[key] += mean * len(forecast) / len(model)
        for lead in range(LEADS if "fss" in keys else 0):
            pair = forecast.values[:, lead], observed.values[:, lead]
            for table in tables[lead]:
                detcatscores.det_cat_fct_accum(table, *pair)
            for sums in fractions[lead]:
                for frames in zip(*pair, strict=True):
                    spatialscores.fss_accum(sums, *frames)
    found["rmse"] = np.sqrt(found["rmse"])
    if "fss" in keys:
        for key, name in EVENTS.items():
            found[key] = [[detcatscores.det_cat_fct_compute(one, name)[name] for one in row] for row in tables]
        found["fss"] = [[spatialscores.fss_compute(one) for one in row] for row in fractions]
    return {key: np.ravel(values).tolist() for key, values in found.items()}


def reading(folder, keys):
    """The seconds that xarray takes to read every frame of both files once."""
    import xarray as xr

    began = time.perf_counter()
    for name, step in (("model.nc", BATCH), ("truth.nc", BATCH * LEADS)):
        with xr.open_dataarray(folder / name, decode_timedelta=True) as array:
            for first in range(0, len(array), step):
                array[first : first + step].load()
    return time.perf_counter() - began


def scoring(folder, keys):
    """The seconds that the library takes to score as many starts, from one batch that is already in memory."""
    import netCDF4
    import torch

    import stfmetrics as stf

    with netCDF4.Dataset(folder / "model.nc") as model, netCDF4.Dataset(folder / "truth.nc") as truth:
        starts, preds = len(model["rain"]), torch.from_numpy(model["rain"][:BATCH].data)
        target = torch.from_numpy(truth["rain"][1 : BATCH + LEADS].data).unfold(0, LEADS, 1).movedim(-1, 1).contiguous()
    began = time.perf_counter()
    suite = stf.presets.nowcast(only=keys, layout="BTHW")
    for first in range(0, starts, BATCH):
        suite.update(preds[: starts - first], target[: starts - first])
    suite.result()
    return time.perf_counter() - began


PARTS = {part.__name__: part for part in (script, reading, scoring)}


@dataclass
class Finished:
    seconds: float
    megabytes: float
    printed: str

    @property
    def answer(self):
        return json.loads(self.printed.splitlines()[-1])


def run(*arguments, **environment):
    began = time.perf_counter()
    line = [sys.executable, "-m", *map(str, arguments)]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True, env=os.environ | environment) as process:
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), line)
    # macOS counts bytes, and Linux kilobytes.
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return Finished(time.perf_counter() - began, megabytes, printed)


def run_command(folder, case, **environment):
    files = [folder / "model.nc", "--truth", folder / "truth.nc", "--out", folder / case]
    options = ["--preset", "nowcast", "--set", f"only={','.join(CASES[case])}", "--device", "cpu"]
    return run("stfmetrics", "score", *files, *options, **environment)


def run_part(part, folder, case, **environment):
    return run("benchmarks.command_line", "--part", part, "--folder", folder, "--case", case, **environment)


def require_agreement(out, theirs):
    import xarray as xr

    with xr.open_dataset(out / "scores.nc", decode_timedelta=False) as ours:
        for key, values in theirs.items():
            # The peers add up in float32.
            np.testing.assert_allclose(ours[key].values.ravel(), values, rtol=1e-4, atol=1e-6, err_msg=key)


def compare_times(folder, cases, rounds):
    from benchmarks.timing import against, print_header, print_row

    print("\nSeconds for a whole process. In brackets, without starting Python and importing.")
    limits = ["Command / slower process (limit)", "Command / slower without imports (limit)"]
    print_header("Scores", "Command", "Script", "Only reading", "Only scoring", "Script / command (target)", *limits)
    for case in cases:
        # An earlier run has filled the cache.
        run_command(folder, case, STFMETRICS_COMPILE="1")
        run_part("scoring", folder, case, STFMETRICS_COMPILE="1")
        turns = [
            (run_command(folder, case), run_part("reading", folder, case), run_part("scoring", folder, case))
            for _ in range(rounds)
        ]
        command, *alone = (min(runs, key=lambda one: one.seconds) for runs in zip(*turns, strict=True))
        peers = run_part("script", folder, case)
        require_agreement(folder / case, peers.answer)
        print_row(
            case,
            f"{command.seconds:.1f}",
            f"{peers.seconds:.1f}",
            *(f"{one.seconds:.1f} ({one.answer:.1f})" for one in alone),
            against(peers.seconds / command.seconds, TARGETS[case]),
            against(command.seconds / max(one.seconds for one in alone), 1.5, at_least=False),
            against(command.seconds / max(one.answer for one in alone), 1.5, at_least=False),
        )


def compare_memory(short, long, cases):
    from benchmarks.timing import print_header, print_row

    print("\nPeak resident memory.")
    print_header("Scores", "Compiling", "A tenth of the file, MB", "The whole file, MB", "Ratio")
    for case in cases:
        for label, mode in (("default", ""), ("off", "0")):
            low, high = (run_command(folder, case, STFMETRICS_COMPILE=mode).megabytes for folder in (short, long))
            print_row(case, label, f"{low:.0f}", f"{high:.0f}", f"{high / low:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=2.2, help="the least size of the forecast file")
    parser.add_argument("--case", choices=CASES, help="only these scores")
    parser.add_argument("--rounds", type=int, default=2, help="take the best of this many runs; the script runs once")
    parser.add_argument("--part", choices=PARTS, help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help="where to put the temporary files")
    options = parser.parse_args()
    if options.part:
        print(json.dumps(PARTS[options.part](options.folder, CASES[options.case])))
        return

    import torch

    from benchmarks.timing import describe

    cases, tenth = [options.case] if options.case else CASES, math.ceil(options.gigabytes * 1e8 / START_BYTES)
    with tempfile.TemporaryDirectory(dir=options.folder) as temporary:
        short, long = Path(temporary, "short"), Path(temporary, "long")
        write_files(short, tenth)
        write_files(long, 10 * tenth)
        print(describe(torch.device("cpu")))
        size = (long / "model.nc").stat().st_size / 1e9
        print(f"{size:.2f} GB of netCDF, just written: {10 * tenth} starts, {LEADS} leads, {SIZE} x {SIZE} cells")
        compare_times(long, cases, options.rounds)
        compare_memory(short, long, cases)


if __name__ == "__main__":
    main()
