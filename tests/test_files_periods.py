"""Periods, months, and starts that are not in a coordinate."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from tests import test_cli_support as support
from tests.test_cli_support import DAY, ERRORS, HOURS, MAE, flat, forecast_of, scores, series, with_bounds

reporting, command = support.reporting, support.command
MONTHS = pd.date_range("2000-01-01", periods=13, freq="MS")
HOUR = np.timedelta64(1, "h")


def means(edges, stamp, values=None, units="mm/h"):
    """Period number k holds 10 k."""
    values = 10 * np.arange(len(edges) - 1) if values is None else values
    return with_bounds(flat(edges[:-1] + stamp * (edges[1:] - edges[:-1]), values, units), edges[:-1], edges[1:])


@pytest.mark.parametrize("edges", [HOURS, MONTHS], ids=["hours", "months"])
@pytest.mark.parametrize("stamps", [(0, 1), (1, 0.5)])
def test_means_pair_by_their_bounds(command, edges, stamps):
    run = command.score(means(edges, stamps[0]), means(edges, stamps[1]), "--group-by month")
    assert np.nanmax(scores(run, "rmse")) == 0
    assert len(run.starts) == len(edges) - 1
    # No period is counted in the month after its own.
    assert np.isfinite(scores(run, "rmse")[0]).sum() == (12 if edges is MONTHS else 1)


def test_models_that_stamp_their_periods_differently_and_persistence(command):
    means(HOURS, 0).to_netcdf("truth.nc")
    for name, stamp in {"early": 0, "late": 1}.items():
        leads = ("lead_time", np.array([0, 1]) + stamp, {"units": "hours", "bounds": "reach"})
        values = flat(HOURS[2:4], [20, 30]).rename(time="init_time") + xr.DataArray([1, 12], {"lead_time": leads})
        values.to_dataset(name="v").assign(reach=(("lead_time", "ends"), [[0, 1], [1, 2]])).to_netcdf(f"{name}.nc")
    run = command.run("score early.nc late.nc --truth truth.nc --baseline persistence")
    assert [scores(run, "bias", model).tolist() for model in run.results] == [[1, 2], [1, 2], [-10, -20]]


def test_periods_of_different_lengths_are_refused(command):
    hourly, months = means(HOURS, 1), means(MONTHS, 0)
    daily = flat(pd.date_range("2000-01-01", periods=40), np.zeros(40))
    for forecast, truth in [
        (means(HOURS[::2], 1), hourly),
        (flat(HOURS, np.zeros(8)), means(HOURS[::3], 1)),
        (daily, months),
    ]:
        assert "Periods of different lengths" in command.refused(command.saved(forecast, truth))
    assert "share no period" in command.refused(
        command.saved(means(HOURS + HOUR / 2 + np.timedelta64(30, "m"), 1), hourly)
    )


def test_an_accumulation_converts_to_a_rate_by_its_own_period(command):
    days = MONTHS[:-1].days_in_month.to_numpy()
    totals, rates = means(MONTHS, 0.5, 2 * days, "mm"), means(MONTHS, 0, np.full(12, 3), "mm/day")
    assert scores(command.score(totals, rates, ""), "bias") == pytest.approx([-1])
    assert scores(command.score(rates, totals, ""), "bias") == pytest.approx([days.mean()])
    assert scores(command.score(rates, totals, "--preset nowcast"), "bias") == pytest.approx([1 / 24])
    assert "knowing the period" in command.refused(
        command.saved(flat(HOURS, np.ones(8), "mm"), flat(HOURS, np.ones(8)))
    )


def test_days_stamped_at_their_end_against_bare_dates(command):
    days = pd.date_range("2000-01-01", periods=5)
    line = command.saved(means(days, 1), flat(days, 10 * np.arange(5)), "")
    assert "--match day" in command.refused(line)
    assert [scores(command.run(f"{line} --match {how}"), "bias")[0] for how in ("day", "exact")] == [0, -10]


def test_bounds_that_were_left_behind_are_pointed_out(command):
    assert "lacks their bounds" in command.score(means(HOURS, 1).v, means(HOURS, 1)).warnings[0]


@pytest.mark.parametrize("calendar", ["360", "noleap", "standard"])
def test_months_since_a_date_pair_across_calendars(command, calendar):
    start = {"units": "months since 1960-01-01", "calendar": calendar, "standard_name": "forecast_reference_time"}
    lead = {"units": "months", "standard_name": "forecast_period"}
    values = xr.DataArray(np.arange(1, 7)[:, None] + [1, 3, 5], dims=("S", "L")) + flat(MONTHS[:1], [0])[0].drop_vars(
        "time"
    )
    forecast = values.assign_coords(S=("S", np.arange(481.0, 487), start), L=("L", [0.5, 1.5, 2.5], lead))
    run = command.score(forecast, flat(MONTHS + 14 * DAY, np.arange(13)), "--baseline persistence")
    assert scores(run, "bias").tolist() == [1, 2, 3]
    # The start's own month is the first lead, so persistence repeats the month before it.
    assert scores(run, "bias", "persistence").tolist() == [-1, -2, -3]


def test_monthly_series_pair_by_month_whatever_their_stamps_and_calendars(command):
    model_dates = xr.date_range("2000-01-16", periods=13, freq="30D", calendar="360_day", use_cftime=True)
    digits = flat(100 * MONTHS.year + MONTHS.month, np.arange(13))
    digits.time.attrs["units"] = "YYYYMM"
    for truth in (flat(MONTHS, np.arange(13)), digits):
        run = command.score(flat(model_dates, np.arange(13) + 1), truth, "")
        assert (scores(run, "bias").tolist(), len(run.starts)) == ([1], 13)


def test_monthly_values_without_bounds_meet_no_days_or_seasons(command):
    monthly, daily = flat(MONTHS, np.zeros(13)), flat(pd.date_range("2000-01-01", periods=70), np.ones(70))
    for forecast, truth in [(daily, monthly), (monthly, daily)]:
        line = command.saved(forecast, truth)
        assert "Average those over each month" in command.refused(line)
        assert len(command.run(f"{line} --match exact").starts) == 3
    seasons = with_bounds(monthly[1:-2], MONTHS[:-3], MONTHS[3:])
    assert "Periods of different lengths" in command.refused(command.saved(seasons, monthly))


@pytest.mark.parametrize(
    "times", [pd.date_range("2000", periods=9, freq=step) for step in ("QS", "YS")] + [0.1 * np.arange(9)]
)
def test_a_baseline_has_every_start_of_uneven_or_fractional_steps(command, times):
    flat(times, np.arange(9)).to_netcdf("truth.nc")
    run = command.run("score --truth truth.nc --baseline persistence --leads 2")
    assert (scores(run).tolist(), len(run.starts), run.absent_frames) == ([1, 2], 7, 0)


def test_forecast_month_1_is_the_first_whole_month(command):
    starts = ("time", pd.to_datetime(["2000-02-01", "2000-02-20"]), {"standard_name": "forecast_reference_time"})
    values = flat(HOURS[:2], [10, 20]).assign_coords(time=starts) + xr.DataArray([1, 12], {"forecastMonth": [1, 2]})
    assert scores(command.score(values, flat(MONTHS, 10 * np.arange(13)), ""), "bias").tolist() == [1, 2]


def write_runs(starts, name="run{start}.nc", units=None, steps=(1, 2), dims=None, **attrs):
    """Files that give only valid times, with a bias of the lead in hours."""
    flat(HOURS, 10 * np.arange(8)).to_netcdf("truth.nc")
    for start in starts:
        valid = start + np.array(steps)
        run = flat(HOURS[valid], 10 * valid + steps)
        run.time.attrs.update(attrs)
        encoding = {"time": {"units": f"{units} since {HOURS[start]}"}} if units else None
        run.to_netcdf(name.format(start=start, time=HOURS[start]), encoding=encoding)
    return "score run*.nc --truth truth.nc"


@pytest.mark.parametrize(
    ("starts", "units", "attrs"),
    [
        ([3], "minutes", {"long_name": "forecast time"}),
        ([3], "seconds", {}),
        ([0, 1], "hours", {}),
        ([0, 4], "hours", {}),
    ],
)
def test_a_start_in_the_epoch(command, starts, units, attrs):
    run = command.run(write_runs(starts, units=units, **attrs))
    assert (scores(run, "bias").tolist(), len(run.starts)) == ([1, 2], len(starts))


@pytest.mark.parametrize(
    ("files", "source"),
    [
        ({"starts": [0, 1, 2], "name": "run_{time:%Y%m%d%H%M}.nc"}, "name"),
        ({"starts": [0, 4], "name": "run_{time:%Y-%m-%dT%H}.nc"}, "name"),
        ({"starts": [0, 2, 4], "name": "run.{time:%Y%m%d.t%Hz}.nc"}, "name"),
        ({"starts": [3], "name": "run_{time:%Y%m%d_%H}.nc"}, "name"),
        ({"starts": [3], "units": "hours"}, "units"),
        ({"starts": [0, 2], "units": "hours"}, "units"),
        ({"starts": [3], "units": "seconds", "steps": (0, 1, 2)}, "units"),
    ],
)
def test_a_start_in_doubt_is_asked_for(command, files, source):
    line = write_runs(**files)
    assert f"--start-from {source}" in command.refused(line)
    assert scores(command.run(f"{line} --start-from {source}"), "bias").tolist() == list(files.get("steps", (1, 2)))


def test_a_series_in_several_files_stays_a_series(command):
    assert scores(command.run(write_runs([0, 2, 4])), "bias").tolist() == [1.5]
    line = write_runs([0, 2, 4], units="hours")
    assert scores(command.run(f"{line} --start-from none"), "bias").tolist() == [1.5]
    assert "one date" in command.refused(f"{line} --start-from name")


def test_leads_without_a_start_take_it_from_the_name(command):
    series().to_netcdf("truth.nc")
    for one in forecast_of(series()):
        one.drop_vars("init_time").to_netcdf(f"run_{pd.Timestamp(one.init_time.item()):%Y%m%d}.nc")
    assert "--start-from name" in command.refused(f"score run_*.nc --truth truth.nc {MAE}")
    assert scores(command.run(f"score run_*.nc --truth truth.nc {MAE} --start-from name")) == ERRORS


def test_one_untimed_frame_in_each_file(command):
    for step in (0, 1, 2, 4, 5):
        frame = flat(HOURS[:1], [step]).isel(time=0, drop=True)
        frame.to_netcdf(f"radar_{HOURS[step]:%Y%m%d%H%M}.nc")
        (frame if step < 3 else frame - 1).to_netcdf(f"frame{5 * step}.nc")
    for pattern, unit in (("frame*.nc", None), ("radar*.nc", "hours")):
        run = command.run(f"score --truth {pattern} --baseline persistence --leads 2")
        assert (scores(run, "rmse").tolist(), run.lead_unit) == ([1, 2], unit)


def test_lead_offset_and_period(command):
    forecast = forecast_of(series())
    line = command.saved(forecast.assign_coords(lead_time=forecast.lead_time - DAY), series()) + " --lead-offset 1"
    run = command.run(f"{line} --period 2020-01-30/2020-02-01")
    assert (scores(run), run.results["model"].axes["mae"]["lead"]) == (ERRORS, (1, 2, 3))
    assert [start[:10] for start in run.starts] == ["2020-01-30", "2020-01-31", "2020-02-01"]
    assert len(command.run(f"{line} --period /2020-01").starts) == 7
    assert "FIRST/LAST" in command.refused(f"{line} --period 01/02/2020")
    assert "They run from 2020-01-25" in command.refused(f"{line} --period 2021/2022")
