"""Forecasts meet the truth at their valid times, however the files spell those."""

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from tests import test_cli_support as support
from tests.test_cli_support import DAY, ERRORS, MAE, forecast_of, scores, series

reporting, command = support.reporting, support.command


def cf_names(forecast):
    renamed = forecast.rename(init_time="S", lead_time="L").assign_coords(L=("L", [24, 48, 72], {"units": "hours"}))
    renamed.S.attrs["standard_name"], renamed.L.attrs["standard_name"] = "forecast_reference_time", "forecast_period"
    return renamed


def cfgrib(forecast):
    renamed = forecast.rename(init_time="time", lead_time="step")
    return renamed.assign_coords(valid_time=renamed.time + renamed.step, number=0, surface=0.0)


SPELLINGS = {
    "plain": lambda f: f,
    "cfgrib": cfgrib,
    "weatherbench": lambda f: f.rename(init_time="time", lead_time="prediction_timedelta"),
    "standard names": cf_names,
    "numbers with units": lambda f: f.assign_coords(lead_time=("lead_time", [1.0, 2.0, 3.0], {"units": "days"})),
    "milliseconds": lambda f: f.assign_coords(
        lead_time=("lead_time", np.arange(1, 4) * 864e5, {"units": "milliseconds"})
    ),
    "dates as text": lambda f: f.assign_coords(init_time=f.init_time.dt.strftime("%Y%m%d").values.astype(str)),
    "valid times only": lambda f: f.assign_coords(valid_time=f.init_time + f.lead_time).drop_vars("lead_time"),
    "any axis order": lambda f: f.transpose("lon", "lead_time", "lat", "init_time"),
    "lead first": lambda f: f.transpose("lead_time", ...),
    "out of order": lambda f: f.isel(init_time=[4, 0, 8, 2, 1, 7, 3, 6, 5], lead_time=[2, 0, 1]),
    "an axis of length 1": lambda f: f.expand_dims("run", 2),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings_of_start_and_lead(command, spelling):
    truth = series()
    run = command.score(SPELLINGS[spelling](forecast_of(truth)), truth.isel(time=slice(None, None, -1)))
    assert scores(run) == ERRORS
    assert len(run.starts) == 9
    assert run.facts["Starts left out"] == "none"


@pytest.mark.parametrize("form", ["lead axis", "time axis", "one frame"])
def test_one_file_for_each_start(command, form):
    truth = series()
    truth.to_netcdf("truth.nc")
    for number, one in enumerate(forecast_of(truth)[::-1]):
        if form == "time axis":
            one = one.assign_coords(time=one.init_time + one.lead_time).swap_dims(lead_time="time")
            one = one.drop_vars("lead_time")
        for lead, piece in enumerate(one if form == "one frame" else [one]):
            piece.to_netcdf(f"unet_{number}_{lead}.nc")
    run = command.run(f"score unet_*.nc --truth truth.nc {MAE}")
    assert scores(run, model="unet") == ERRORS
    assert len(run.starts) == 9


def test_zarr_with_long_chunks_and_a_truth_in_several_files(command):
    truth = series()
    chunks = {"field": {"chunks": (4, 2, 4, 6)}}
    forecast_of(truth).to_dataset().to_zarr("model.zarr", encoding=chunks, consolidated=False)
    truth[:5].to_netcdf("truth_a.nc", encoding={"field": {"chunksizes": (3, 4, 6), "zlib": True}})
    truth[5:].to_netcdf("truth_b.h5", engine="netcdf4")
    assert scores(command.run(f"score model.zarr --truth truth_* {MAE}")) == ERRORS


def test_360_day_calendar(command):
    dates = xr.date_range("2001-02-25", periods=12, calendar="360_day", use_cftime=True)
    truth = series().assign_coords(time=dates)
    run = command.score(forecast_of(truth), truth, f"{MAE} --group-by month")
    assert "2001-02-30T00:00:00" in run.starts
    assert scores(run)[:, 1] == ERRORS
    assert np.isnan(scores(run)[:, 0]).all()
    assert "calendar" in command.refused(command.saved(forecast_of(truth), series()))


@pytest.mark.parametrize("form", ["months", "valid times"])
def test_monthly_leads(command, form):
    truth = series().assign_coords(time=pd.date_range("2019-11-01", periods=12, freq="MS"))
    forecast = forecast_of(truth).assign_coords(lead_time=("lead_time", [1, 2, 3], {"units": "months"}))
    if form == "months":
        truth = truth.assign_coords(time=truth.time + 14 * DAY)
    else:
        valid = np.stack([truth.time.values[lead : lead + 9] for lead in (1, 2, 3)], 1)
        forecast = forecast.drop_vars("lead_time").assign_coords(valid_time=(("init_time", "lead_time"), valid))
    run = command.score(forecast, truth)
    assert scores(run) == ERRORS
    assert run.lead_unit == "months"


def test_a_truth_with_starts_and_leads(command):
    forecast = forecast_of(series())
    truth = forecast - xr.DataArray([0.01, 0.02, 0.03], dims="lead_time")
    assert scores(command.score(forecast, truth[::-1, ::-1])) == ERRORS


def test_samples_are_paired_by_their_labels(command):
    forecast = forecast_of(series()).rename(init_time="sample").assign_coords(sample=list("abcdefghi"))
    truth = forecast - xr.DataArray([0.01, 0.02, 0.03], dims="lead_time")
    assert scores(command.score(forecast, truth[::-1])) == ERRORS


def test_starts_keep_the_leads_that_have_a_truth(command):
    truth = series()
    run = command.score(forecast_of(truth), truth.isel(time=[0, 1, 2, 4, 5, 6, 7]))
    assert scores(run) == ERRORS
    assert run.facts["Starts left out"] == "2 with no valid time in the truth"
    # Three leads fall on day 3, and three after day 7.
    assert run.absent_frames == 6
    assert run.cells["all"] == (7 * 3 - 6) * 24


def test_models_share_their_starts_leads_and_cells(command):
    truth = series()
    forecast = forecast_of(truth)
    truth[3, 0, 0] = np.nan
    truth.to_netcdf("truth.nc")
    (forecast + 0.1).to_netcdf("a.nc")
    forecast[2:, :2].to_netcdf("b.nc")
    run = command.run(f"score a.nc better=b.nc --truth truth.nc --baseline persistence {MAE}")
    values = truth.values
    change = [np.abs(values[2 + lead : 9 + lead] - values[2:9]) for lead in (1, 2)]
    assert scores(run, model="persistence") == pytest.approx([np.nanmean(one) for one in change])
    assert scores(run, model="a") == pytest.approx([0.11, 0.12], abs=1e-6)
    assert run.facts["Starts left out"] == "2 not in every forecast"
    assert run.cells == {"all": 7 * 2 * 24, "not observed": 1, "missing in persistence": 2}
    assert "1 leads are left out" in command.printed


def test_a_cell_that_persistence_lacks_is_left_out_for_the_model(command):
    truth = series()
    forecast = forecast_of(truth)
    truth[0, 0, 0], forecast[0, :, 0, 0] = np.nan, 1000
    assert scores(command.score(forecast, truth, f"{MAE} --baseline persistence")) == ERRORS


def test_two_series_and_their_clips(command):
    truth = series()
    forecast = (truth + xr.DataArray(np.arange(12) / 100, dims="time")).drop_isel(time=4)
    assert scores(command.score(forecast, truth)) == pytest.approx([62 / 11 / 100])
    # The clips are days 0 to 2, 5 to 7 and 8 to 10: none spans the gap.
    run = command.score(forecast, truth, f"{MAE} --clip 3")
    assert scores(run) == pytest.approx(np.array([13, 16, 19]) / 300)
    assert "2 times are left out" in command.printed


@pytest.mark.parametrize(
    ("change", "option"),
    [
        (lambda f: f.assign_coords(lead_time=[1, 2, 3]), "--lead-unit days"),
        (lambda f: f.drop_vars("lead_time"), "--lead-unit days"),
        (lambda f: f.assign_coords(init_time=f.init_time + np.timedelta64(12, "h")), "--match day"),
        (
            lambda f: f.rename(init_time="time").assign_coords(
                time=("time", f.init_time.values, {"standard_name": "time"})
            ),
            "--time-is start",
        ),
    ],
)
def test_ambiguous_times_name_the_option_that_settles_them(command, change, option):
    line = command.saved(change(forecast_of(series())), series())
    assert option in command.refused(line)
    assert scores(command.run(f"{line} {option}")) == ERRORS


@pytest.mark.parametrize(
    ("starts", "words"),
    [
        (np.arange(9) + 20200101, "those of model.nc are not"),
        ([f"0{day}/02/2020" for day in range(1, 10)], "model.nc are text"),
        (("init_time", np.arange(9), {"units": "moons since 2020-01-01"}), "Cannot decode 'init_time' in model.nc"),
    ],
)
def test_starts_that_are_not_dates(command, starts, words):
    assert words in command.refused(command.saved(forecast_of(series()).assign_coords(init_time=starts), series()))


def test_duplicate_times_and_no_shared_time(command):
    truth = series()
    forecast = forecast_of(truth)
    assert "duplicate times" in command.refused(command.saved(forecast, truth[[0, 1, 2, 2, 3]]))
    assert "2020-01-26" in command.refused(command.saved(forecast[[0, 1, 1]], truth))
    later = truth.assign_coords(time=truth.time + 100 * DAY)
    assert "share no valid time" in command.refused(command.saved(forecast, later))
    hourly = forecast.assign_coords(lead_time=np.arange(1, 4) * np.timedelta64(1, "h"))
    assert "Several leads fall in one day" in command.refused(command.saved(hourly, truth) + " --match day")


def test_sevir_layout_with_input_frames(command):
    vil = np.random.default_rng(0).integers(0, 255, (5, 8, 9, 7), np.uint8)
    with h5py.File("sevir.h5", "w") as file:
        file["vil"], file["id"] = vil, np.array([b"R1"] * 5)
    forecast = (vil[..., 4:].transpose(0, 3, 1, 2) + np.array([1.0, 2, 3])[:, None, None]) / 255
    for number, part in ((2, forecast[:2]), (10, forecast[2:])):
        np.save(f"model_{number}.npy", part)
    line = "score model_*.npy --truth sevir.h5 --preset sevir --set only=mae --baseline persistence"
    for needed, option in [
        ("--layout", "--layout NTHW --truth-layout NHWT"),
        ("--forecast-scale 255", "--forecast-scale 255"),
        ("--context", "--context 4"),
    ]:
        assert needed in command.refused(line)
        line += f" {option}"
    run = command.run(line)
    assert scores(run, model="model") == pytest.approx([1, 2, 3])
    assert scores(run, model="persistence") == pytest.approx(np.abs(vil[..., 4:] - 1.0 * vil[..., 3:4]).mean((0, 1, 2)))


def test_rainnet_layout_in_clips(command):
    rain = np.random.default_rng(0).gamma(1, 2, (6, 9, 8)).astype(np.float32)
    with h5py.File("rain.hdf5", "w") as file:
        file["highres"], file["lowres"], file["model"] = rain, rain[::3, ::3], rain + 0.5
    options = "--truth rain.hdf5:highres --preset rainnet --layout HWT --clip 4"
    run = command.run(f"score rain.hdf5:model {options}")
    assert scores(run, "cpmse") == pytest.approx(0.25 * np.arange(1, 5), rel=1e-5)
    assert len(run.starts) == 2
    assert "2 x 3 against 6 x 9" in command.refused(f"score rain.hdf5:lowres {options}")


def test_files_paired_by_position_must_match(command):
    np.save("a.npy", np.zeros((3, 2, 4, 4)))
    np.save("b.npy", np.zeros((4, 2, 4, 4)))
    assert "3 samples" in command.refused(f"score a.npy --truth b.npy --layout BTHW {MAE}")
    assert "3 axes" in command.refused(f"score a.npy --truth b.npy --layout THW {MAE}")
