"""The commands, their options, and what they write."""

import csv
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
import xarray as xr

import stfmetrics as stf
from stfmetrics.cli import main
from stfmetrics.cli.arguments import parse_settings
from stfmetrics.scoring import identity
from stfmetrics.scoring import run as output
from tests import test_cli_support as support
from tests.test_cli_support import ERRORS, MAE, forecast_of, scores, series

reporting, command = support.reporting, support.command


@pytest.fixture
def noisy(command):
    """A command line, its forecast, and the truth at the forecast's valid times."""
    truth = series()
    forecast = forecast_of(truth)
    forecast += np.random.default_rng(1).normal(0, 0.1, forecast.shape).astype(np.float32)
    return command.saved(forecast, truth), forecast, truth.sel(time=forecast.init_time + forecast.lead_time)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_demo_ends_with_a_report(reporting):
    run = reporting.run("demo")
    assert "smoothed" in Path("out/report.html").read_text()
    with xr.open_dataset("out/scores.nc") as written:
        assert written.model.values.tolist() == ["advection", "smoothed", "persistence"]
        assert written.rmse.sel(model="smoothed").values == pytest.approx(scores(run, "rmse", "smoothed"))
        assert (written.rmse.sel(model="advection") < written.rmse.sel(model="persistence")).all()


def test_list_and_help(capsys):
    assert main(["list"]) == 0
    listing = capsys.readouterr().out
    assert all(f"{name.replace('_', '-')}: " in listing for name in stf.presets.__all__)
    assert "step_hours=" in listing
    assert "bootstrap=" not in listing
    assert main(["score", "--help"]) == 0
    assert main(["score"]) == 2


def test_names_stay_text(reporting):
    name = "<b>[/red]x"
    xr.DataArray(np.ones((1, 4, 6)).repeat(2, 0), {"region": ["=1+1", "<i>"]}, ("region", "y", "x")).to_netcdf("r.nc")
    line = reporting.saved(forecast_of(series()), series()).replace("model.nc", f"{name}=model.nc")
    reporting.run(f"{line} --regions r.nc")
    assert name in reporting.printed
    page = Path("out/report.html").read_text()
    assert name not in page
    assert "&lt;b&gt;" in page
    with Path("out/scores.csv").open(encoding="utf-8") as file:
        assert {(row["model"], row["region"]) for row in csv.DictReader(file)} == {(name, "'=1+1"), (name, "<i>")}


def test_a_failed_run_leaves_earlier_results_whole(reporting, monkeypatch):
    line = reporting.saved(forecast_of(series()), series())
    reporting.run(line)
    before = contents("out")

    def disk_full(*_, **__):
        raise OSError("No space left on device")

    monkeypatch.setattr(xr.Dataset, "to_netcdf", disk_full)
    assert "No space left" in reporting.refused(f"{line} --leads 1", "out")
    assert contents("out") == before


def test_a_second_run_replaces_the_state(command, noisy):
    command.run(noisy[0])
    command.run(f"{noisy[0]} --leads 2")
    (state,) = Path("out/state").glob("*.safetensors")
    assert stf.load(state).axes["mae"]["lead"] == (1, 2)


def test_mask_weights_and_groups(command, noisy):
    line, forecast, target = noisy
    scored = (series()[0] > 0.3).drop_vars("time").rename("ocean")
    scored[::-1].to_netcdf("mask.nc")
    run = command.run(f"{line} --mask mask.nc --weights latitude --group-by month")
    weights = scored * xr.DataArray(stf.latitude_weights(target.lat.values)[:, 0].numpy(), dims="lat")
    february = abs(forecast - target).where(target.time.dt.month == 2)
    assert scores(run)[:, 1] == pytest.approx(february.weighted(weights).mean(["init_time", "lat", "lon"]).values)
    assert run.cells["masked"] == 27 * int((~scored).sum())
    assert ", Feb" in command.printed
    assert ", Mar" not in command.printed


def test_a_land_mask_is_not_taken_for_the_scored_cells(command, noisy):
    line, forecast, target = noisy
    land = (series()[0] > 0.3).drop_vars("time").rename("land_mask")
    land.to_netcdf("land.nc")
    assert "--set land_mask=land.nc" in command.refused(f"{line} --mask land.nc")
    expected = abs(forecast - target).where(~land).mean(["init_time", "lat", "lon"]).values
    assert scores(command.run(f"{line} --set land_mask=land.nc")) == pytest.approx(expected)


@pytest.mark.parametrize("form", ["numbers", "variables", "arrays"])
def test_regions(command, noisy, form):
    line, forecast, target = noisy
    north = (xr.zeros_like(series()[0]) + target.lat > 0).drop_vars("time").drop_attrs(deep=False)
    if form == "numbers":
        (north + 1).assign_attrs(flag_values=[1, 2], flag_meanings="south north")[::-1].to_netcdf("regions.nc")
    elif form == "variables":
        xr.Dataset({"south": ~north, "north": north}).to_netcdf("regions.nc")
    else:
        np.savez("regions.npz", south=~north.values, north=north.values)
    run = command.run(f"{line} --regions regions.n*")
    assert run.results["model"].axes["mae"]["region"] == ("south", "north")
    assert scores(run)[:, 1] == pytest.approx(abs(forecast - target).values[:, :, 2:].mean((0, 2, 3)))


def test_climatology_gives_a_baseline_and_the_anomaly_correlation(command, noisy):
    line, forecast, target = noisy
    normals = (0.5 * series()).groupby("time.dayofyear").mean()
    normals[::-1].to_netcdf("normals.nc")
    run = command.run(f"{line} --climatology normals.nc --baseline climatology")
    normal = normals.sel(dayofyear=target.time.dt.dayofyear)
    p, t = (forecast - normal).values, (target - normal).values
    pt, pp, tt = (product.sum((0, 2, 3)) for product in (p * t, p * p, t * t))
    assert scores(run, "acc") == pytest.approx(pt / np.sqrt(pp * tt))
    assert scores(run, model="climatology") == pytest.approx(np.abs(t).mean((0, 2, 3)))
    normals[:5].to_netcdf("few.nc")
    assert "lacks dayofyear 30" in command.refused(f"{line} --climatology few.nc")
    assert "mean over the years" in command.refused(f"{line} --climatology truth.nc")


def test_intervals_are_those_of_the_library(command, noisy):
    line, forecast, target = noisy
    metric = stf.MAE(layout="BTHW", bootstrap=50)
    metric.update(forecast.values, target.values, sample_id=np.arange(9) // 2)
    result = command.run(f"{line} --bootstrap 50 --block 2").results["model"]
    torch.testing.assert_close(result.interval()["mae"], metric.result().interval())


def test_members_are_averaged_for_other_presets(command):
    forecast = forecast_of(series())
    assert scores(command.score(xr.concat([forecast - 0.1, forecast + 0.1], "number"), series())) == ERRORS
    assert "mean of the members" in command.printed


def test_areas_on_a_latitude_longitude_grid(command):
    truth = xr.ones_like(series()).assign_coords(lat=[-67.5, -22.5, 22.5, 67.5])
    run = command.score(0 * truth, truth, "--preset sea-ice --set only=iiee")
    assert scores(run, "iiee") == pytest.approx([4 * np.pi * 6371.0088**2])
    rain = truth.assign_attrs(units="mm/h")
    assert "--set pixel_size" in command.refused(command.saved(rain, rain, "--preset rainnet --clip 2"))


def test_values_of_set():
    pairs = ["only=mae,csi", "thresholds=1,2.5", "fair=true", "protocol=openstl", "amo={'cmd': 2}", "pixel-size=4"]
    expected = [["mae", "csi"], (1, 2.5), True, "openstl", {"cmd": 2}, 4]
    assert list(parse_settings(pairs).values()) == expected


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--set nothing=1", "no option 'nothing'"),
        ("--set data_range", "KEY=VALUE"),
        ("--set data_range={[1]:2}", "--set data_range must be"),
        ("--set leads=2", "--leads"),
        ("--preset ice", "sea-ice"),
        ("--baseline zero", "persistence"),
        ("--baseline climatology", "--climatology"),
        ("--bootstrap 100", "--block"),
        ("--leads 4", "3 leads"),
        ("--clip 2", "plain series"),
        ("--context 2", "--context"),
        ("--shard 2/2", "I/N"),
        ("--shard 0/20", "fewer shards"),
        ("--forecast-scale x", "1/255"),
        ("--mask truth.nc", "12 maps"),
    ],
)
def test_bad_options(command, noisy, options, words):
    assert words in command.refused(f"{noisy[0]} {options}")


def test_an_out_that_cannot_be_written_fails_before_scoring(command, noisy):
    assert "--out" in command.refused(noisy[0], out="truth.nc/scores")


def test_without_the_extra():
    program = "import sys, runpy; sys.modules['typer'] = None; runpy.run_module('stfmetrics', run_name='__main__')"
    done = subprocess.run([sys.executable, "-c", program, "list"], capture_output=True, text=True)
    assert done.returncode == 2
    assert "`cli` extra" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("library", ["zarr", "jinja2"])
def test_a_missing_library_fails_before_scoring(command, monkeypatch, library):
    series().to_dataset().to_zarr("truth.zarr", consolidated=False)
    monkeypatch.setitem(sys.modules, library, None)
    assert "`cli` extra" in command.refused(f"score truth.zarr --truth truth.zarr {MAE}")


def assert_same_run(ours, theirs):
    assert (ours.starts, ours.cells) == (theirs.starts, theirs.cells)
    for model, result in theirs.results.items():
        torch.testing.assert_close(ours.results[model].per_lead, result.per_lead)
        torch.testing.assert_close(ours.results[model].interval(), result.interval(), equal_nan=True)


def test_shards_merge_into_the_whole(command, noisy):
    line = f"{noisy[0]} --baseline persistence --bootstrap 20 --block 2"
    whole = command.run(line)
    for shard in range(3):
        command.run(f"{line} --shard {shard}/3", f"job{shard}")
    assert_same_run(command.run("merge job2 job0 job1", "merged"), whole)
    assert "2020-01-25T00:00:00 is in both" in command.refused("merge job0 job1 job2 job0")
    assert "would count twice" in command.refused("merge merged job1")
    assert "--partial" in command.refused("merge job0 job1")
    assert len(command.run("merge job0 job1 --partial", "most").starts) == 6
    assert_same_run(command.run("merge most job2", "most"), whole)


def test_jobs_on_different_files_merge(command):
    forecast = forecast_of(series())
    for name, part in {"truth": series(), "early": forecast[:4], "late": forecast[4:]}.items():
        part.to_netcdf(f"{name}.nc")
    for options, jobs in ((MAE, "ab"), (f"{MAE} --bootstrap 9 --block 1", "cd")):
        for part, job in zip(("early", "late"), jobs, strict=True):
            command.run(f"score model={part}.nc --truth truth.nc {options}", job)
    assert scores(command.run("merge a b")) == ERRORS
    assert "--shard" in command.refused("merge c d")
    assert "different settings" in command.refused("merge a d")
    assert "no finished run" in command.refused("merge a absent")
    record = Path("b/state/run.json")
    for damaged in (record.read_text().replace('"absent_frames": 0', '"absent_frames": null'), "{"):
        record.write_text(damaged)
        assert "Run that job again" in command.refused("merge a b")


def test_samples_without_times_are_not_merged_twice(command):
    np.save("frames.npy", np.ones((4, 2, 3, 3)))
    line = f"score frames.npy --truth frames.npy --layout BTHW {MAE}"
    for job, shard in zip("abc", ("0/2", "1/2", "1/4"), strict=True):
        command.run(f"{line} --shard {shard}", job)
    assert len(command.run("merge a b").starts) == 4
    assert "frames.npy[1] is in both" in command.refused("merge a b c")


def torchrun(line):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    launcher += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", "-m", "stfmetrics"]
    return subprocess.run([*launcher, *line.split(), "--out", "ranks"], capture_output=True, text=True, timeout=180)


@pytest.mark.parametrize("shard", ["0/1", "0/9"], ids=["uneven ranks", "an idle rank"])
def test_torchrun_gives_the_same_scores(command, noisy, shard):
    line = f"{noisy[0]} --baseline persistence --bootstrap 20 --block 2 --shard {shard}"
    done = torchrun(line)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Starts scored") == 1
    assert_same_run(output.load_run(Path("ranks")), command.run(line))


def test_a_failure_on_one_rank_ends_all(command):
    series().to_netcdf("truth.nc")
    chunks = {"field": {"chunks": (1, 3, 4, 6)}}
    forecast_of(series()).to_dataset().to_zarr("model.zarr", encoding=chunks, consolidated=False)
    Path("model.zarr/field/c/8/0/0/0").write_bytes(b"cut")
    done = torchrun(f"score model.zarr --truth truth.nc {MAE}")
    assert done.returncode != 0
    assert done.stderr.count("Error: Cannot read model.zarr") == 1
    assert "stfmetrics/cli" not in done.stderr
    assert not Path("ranks").exists()


def test_a_job_kept_in_format_1_merges_with_a_new_one(command, noisy):
    """The kept folder is what `--shard 0/2` wrote for this command. It must never change."""
    line = f"{noisy[0]} --baseline persistence --bootstrap 20 --block 2"
    shutil.copytree(Path(__file__).parent / "saved" / "run-format-1", "old")
    command.run(f"{line} --shard 1/2", "new")
    assert_same_run(command.run("merge old new", "merged"), command.run(line))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("--forecast-scale 10", "differ in --forecast-scale"),
        ("--skip-missing", "differ in --skip-missing"),
        ("--truth other.nc", "different files for the truth"),
        ("rewritten", "model.nc changed"),
    ],
)
def test_shards_that_were_scored_differently_do_not_merge(command, noisy, change, words):
    (3 * series()).to_netcdf("other.nc")
    command.run(f"{noisy[0]} --shard 0/2", "first")
    if change == "rewritten":
        (noisy[1] + 1).to_netcdf("model.nc")
    command.run(f"{noisy[0]} {change.removeprefix('rewritten')} --shard 1/2", "second")
    assert words in command.refused("merge first second")


@pytest.mark.parametrize("hashed", [0, 10**6], ids=["large files", "small files"])
def test_shards_may_read_copies_and_other_jobs_other_files(command, noisy, monkeypatch, hashed):
    monkeypatch.setattr(identity, "_MOST_HASHED_BYTES", hashed)
    (shutil.copy if hashed else shutil.copy2)("truth.nc", "copy.nc")
    command.run(f"{noisy[0]} --shard 0/2", "a")
    command.run(f"{noisy[0]} --shard 1/2 --truth copy.nc", "b")
    assert len(command.run("merge a b").starts) == 9
    command.run(f"{noisy[0]} --period /2020-01", "january")
    command.run(f"{noisy[0]} --period 2020-02/", "february")
    assert len(command.run("merge january february").starts) == 9
    (3 * series()).to_netcdf("truth.nc")
    command.run(f"{noisy[0]} --period 2020-02/", "february")
    assert "truth.nc changed" in command.refused("merge january february")


def test_runs_that_end_together_leave_one_whole_run(command, noisy, monkeypatch):
    runs = [command.run(f"{noisy[0]} --leads {leads}") for leads in (1, 2)]
    writing = []

    def slow_report(results, out, **_):
        writing.append(None)
        time.sleep(0.2)
        assert len(writing) == 1
        writing.clear()

    monkeypatch.setattr(output, "write_report", slow_report)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(output.publish, runs, ["both"] * 2))
    assert scores(output.load_run(Path("both"))).tolist() in [scores(run).tolist() for run in runs]


def test_without_out_the_basic_scores_are_printed_and_nothing_is_written(command, noisy, capsys):
    assert main(["score", "model.nc", "--truth", "truth.nc"]) == 0
    printed = capsys.readouterr().out
    assert all(key in printed for key in ("rmse", "mae", "bias", "correlation"))
    assert sorted(path.name for path in Path().iterdir()) == ["model.nc", "truth.nc"]


def test_a_terminal_shows_the_progress_of_indexing(command, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    for day, frame in enumerate(series()):
        frame.to_netcdf(f"day{day}.nc")
    command.run("score --truth day*.nc --baseline persistence --leads 1")
    assert "Indexing day*.nc" in command.printed


@pytest.mark.parametrize(
    "options", ["--preset video", "--preset enso", "--preset ensemble", "--set denormalize=1", "--set channels=a,b"]
)
def test_messages_name_no_python_option(command, noisy, options):
    message = command.refused(f"score model.nc --truth truth.nc {options}")
    assert "`" not in message
    assert "window_size" not in message


def test_ensembles_of_different_sizes_compare(reporting):
    forecast = forecast_of(series())
    series().to_netcdf("truth.nc")
    for size in (2, 3):
        (forecast + xr.DataArray(np.zeros(size), dims="member")).to_netcdf(f"of{size}.nc")
    run = reporting.run("score of2.nc of3.nc --truth truth.nc --preset ensemble")
    assert [scores(run, "crps", model)[:, 0] for model in run.results] == [ERRORS, ERRORS]
