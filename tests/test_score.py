"""`stf.score`, on xarray objects and on files saved in any way."""

import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
import xarray as xr
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import stfmetrics as stf
from stfmetrics.files import stream
from stfmetrics.scoring import scorer
from tests.test_cli_support import DAY, ERRORS, forecast_of, series, with_bounds


def mae(results, model="model"):
    return results[model].per_lead["mae"].numpy()


def test_importing_the_package_loads_no_file_library():
    program = (
        "import sys, stfmetrics; print(stfmetrics.score.__name__, {'xarray', 'pandas', 'typer'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "score set()\n"


def test_objects_paths_and_lists(tmp_path):
    truth, forecast = series(), forecast_of(series())
    paths = [tmp_path / f"{start}.nc" for start in range(9)]
    for one, path in zip(forecast, paths, strict=True):
        one.to_netcdf(path)
    models = {
        "array": forecast,
        "lazy": forecast.to_dataset().chunk(init_time=2),
        "files": paths,
        "parts": list(forecast),
    }
    results = stf.score(models, truth, baseline="persistence")
    assert list(results) == [*models, "persistence"]
    assert all(mae(results, name) == ERRORS for name in models)
    assert mae(stf.score(forecast.to_dataset(), truth)) == ERRORS
    assert mae(stf.score(forecast.values + 0.5, forecast.values, layout="BTHW")) == pytest.approx([0.5] * 3)


def test_the_callers_arrays_are_not_written_to():
    truth = (100 * series()).assign_attrs(units="%", missing_value=-1)
    truth[3, 0, 0] = -1
    before = truth.copy(deep=True)
    assert mae(stf.score(forecast_of(series()), truth, "sea-ice", settings={"only": "mae"})) == ERRORS
    xr.testing.assert_identical(truth, before)


def test_a_built_suite_or_metric_keeps_its_options_and_gains_those_of_the_data():
    truth, forecast = series(units="mm/h"), forecast_of(series(units="mm/h"))
    suite = stf.presets.nowcast(thresholds=[0.5], only=["csi", "mae"], bootstrap=20)
    result = stf.score({"unet": forecast}, truth, suite, block=1, mask=truth[0] > 0.2)["unet"]
    direct = stf.presets.nowcast(thresholds=[0.5], only=["csi", "mae"], layout="BTHW", mask=truth.values[0] > 0.2)
    direct.update(forecast.values, truth.sel(time=forecast.init_time + forecast.lead_time).values)
    torch.testing.assert_close(result.per_lead, direct.compute())
    assert result.interval()["mae"][0].shape == (3,)
    assert not suite["mae"].update_called
    assert stf.score(forecast, truth, stf.MAE())["model"].per_lead.numpy() == ERRORS
    ice = xr.ones_like(series()).assign_coords(lat=[-67.5, -22.5, 22.5, 67.5])
    areas = [stf.score(0 * ice, ice, stf.presets.sea_ice(only="iiee", **own)) for own in ({}, {"pixel_size": 2})]
    assert [float(one["model"].per_lead["iiee"]) for one in areas] == pytest.approx([4 * np.pi * 6371.0088**2, 96])


def test_a_protocol_for_ensembles_gets_members_and_a_function_of_frames_is_kept():
    truth = 255 * series()
    members = forecast_of(truth).expand_dims(member=2)
    settings = {"protocol": "cascast", "only": ["crps", "mae"]}
    for result in stf.score(members, truth, "sevir", settings=settings, baseline="persistence").values():
        torch.testing.assert_close(result.per_lead["crps"], result.per_lead["mae"], atol=1e-6, rtol=0)
    largest = stf.FrameScore(lambda preds, target: (preds - target).amax((1, 2, 3)))
    assert stf.score(forecast_of(series()), series(), largest)["model"].per_lead.numpy() == ERRORS


def test_flags_that_xarray_has_unpacked_are_still_missing(tmp_path):
    truth = series().assign_attrs(flag_values=np.uint8([251, 254]), valid_range=np.uint8([0, 250]))
    truth[:, 0, 0] = 254 * 0.004
    truth.to_netcdf(tmp_path / "ice.nc", encoding={"field": {"dtype": "u1", "scale_factor": 0.004, "_FillValue": 255}})
    with xr.open_dataarray(tmp_path / "ice.nc") as opened:
        assert mae(stf.score(forecast_of(opened.where(opened <= 1, 0).drop_attrs(deep=False)), opened)) == ERRORS


def test_messages_name_keywords_and_warnings_are_raised():
    forecast = forecast_of(series())
    with pytest.raises(ValueError, match="`lead_unit='days'`"):
        stf.score(forecast.drop_vars("lead_time"), series())
    with pytest.raises(ValueError, match="Unknown `match` 'week'"):
        stf.score(forecast, series(), match="week")
    with pytest.warns(UserWarning, match="`skip_missing`"):
        stf.score(forecast.where(forecast < 0.9), series())


@pytest.mark.parametrize("frames_in_a_batch", [1, 1000])
def test_members_that_are_wholly_missing_are_absent(monkeypatch, frames_in_a_batch):
    truth = series(24)
    monkeypatch.setattr(stream, "BATCH_BYTES", frames_in_a_batch * 3 * truth[0].nbytes)
    forecast = forecast_of(truth, 10) + xr.DataArray([0.0, 0.2, 0.1], {"member": [0, 1, 2]})
    forecast[4:, ..., 2] = np.nan
    expected = 0.1 + np.arange(1, 11) / 100
    assert mae(stf.score(forecast, truth)) == pytest.approx(expected, abs=1e-6)
    files = [forecast[:4], *(forecast[4:].isel(member=member) for member in (0, 1))]
    assert mae(stf.score({"model": files}, truth)) == pytest.approx(expected, abs=1e-6)
    with pytest.warns(UserWarning, match=r"absent at some starts, so rank_histogram is left out"):
        crps = stf.score(forecast, truth, "ensemble")["model"].per_lead["crps"]
    # Half the mean distance between members is 0.4 / 9 for the three, and 0.05 for the two.
    assert crps[:, 0].numpy() == pytest.approx(expected - (4 * 0.4 / 9 + 10 * 0.05) / 14, abs=1e-6)
    with pytest.raises(ValueError, match="rank_histogram needs them all"):
        stf.score(forecast, truth, "ensemble", settings={"only": ["crps", "rank_histogram"]})
    # A member that lacks one lead is a broken forecast.
    forecast[0, 1, ..., 1] = np.nan
    with pytest.warns(UserWarning, match="NaN"):
        assert np.flatnonzero(np.isnan(mae(stf.score(forecast, truth)))).tolist() == [1]


def test_each_frame_goes_to_the_device_once(monkeypatch):
    truth, sent, to_device = series(40), Counter(), stream.to_device

    def counted(values, device):
        sent[values.dtype.kind] += values.size
        return to_device(values, torch.device("meta"))

    def update(_, portion):
        assert all(one.is_meta for one in (portion.target, *portion.forecasts.values()))

    monkeypatch.setattr(stream, "to_device", counted)
    monkeypatch.setattr(stream, "BATCH_BYTES", 30 * truth[0].nbytes)
    monkeypatch.setattr(scorer.Scorer, "update", update)
    forecast = forecast_of(truth, 10)
    with pytest.warns(UserWarning, match="No batch"):
        stf.score(forecast, truth, baseline="persistence")
    assert sent == {"f": forecast.size + truth.size}


UNITS = {"mm/h": 1, "mm hr-1": 1, "kg m-2 s-1": 1 / 3600, "mm/day": 24, "mm": 24, "m": 0.024}
WAYS = st.fixed_dictionaries(
    {
        "format": st.sampled_from(["NETCDF4", "NETCDF3_64BIT", "zarr 2", "zarr 3", "memory"]),
        "packing": st.sampled_from([None, "f8", "i2", "i4"]),
        "order": st.randoms(use_true_random=False),
        "stamp": st.sampled_from([0, 0.5, 1]),
        "units": st.sampled_from(list(UNITS)),
        "files": st.sampled_from([1, 2, 9]),
        "time units": st.sampled_from(["hours since 1900-01-01", "seconds since 2020-01-20 06:00:00", None]),
    }
)


def saved(array, way, calendar, folder):
    """Daily means of a rate in mm/h that end at their times, written in another way."""
    array = (array.astype(float) * UNITS[way["units"]]).assign_attrs(units=way["units"])
    axis, time = ("time", "time") if "time" in array.dims else ("init_time", "lead_time")
    ends, shuffle = array[time].values, way["order"]
    data = with_bounds(
        array.assign_coords({time: ends - (1 - way["stamp"]) * 24 * np.timedelta64(1, "h")}), ends - DAY, ends, time
    )
    if time == "lead_time":
        hours = {name: data[name] / np.timedelta64(1, "h") for name in (time, "bounds")}
        data = data.assign(bounds=hours["bounds"]).assign_coords(
            {time: hours[time].assign_attrs(units="hours", bounds="bounds")}
        )
    data = data.isel({dim: shuffle.sample(range(size), size) for dim, size in array.sizes.items()})
    data["field"] = data.field.transpose(*shuffle.sample(array.dims, array.ndim))
    data[axis].encoding = {"calendar": calendar, "dtype": "f8", "units": way["time units"] or "days since 2020-01-01"}
    data.bounds.encoding = data[axis].encoding if axis == time else {}
    encoding = {"dtype": way["packing"] or "f4"}
    if way["packing"] in ("i2", "i4"):
        encoding |= {
            "scale_factor": UNITS[way["units"]] / 20000,
            "add_offset": UNITS[way["units"]] / 2,
            "_FillValue": -32000,
        }
    parts = [data.isel({axis: rows}) for rows in np.array_split(np.arange(data.sizes[axis]), way["files"])]
    if way["format"] == "memory":
        return parts
    folder.mkdir()
    for number, part in enumerate(parts):
        if way["format"].startswith("zarr"):
            options = {"zarr_format": int(way["format"][-1]), "consolidated": False}
            part.to_zarr(folder / f"{number}.zarr", encoding={"field": encoding}, **options)
        else:
            part.to_netcdf(
                folder / f"{number}.nc", format=way["format"], engine="netcdf4", encoding={"field": encoding}
            )
    return folder / "*"


@settings(max_examples=40, phases=[Phase.generate])
@given(WAYS, WAYS, st.sampled_from([("standard",) * 2, ("noleap",) * 2, ("julian",) * 2, ("standard", "noleap")]))
def test_any_way_of_saving_gives_the_clean_scores_or_names_the_cause(forecast_way, truth_way, calendars):
    truth = series(units="mm/h")
    forecast = forecast_of(truth)
    truth[5, 1, 2] = np.nan
    options = {"preset": "nowcast", "baseline": "persistence", "settings": {"only": ["mae", "bias"]}}
    clean = stf.score(forecast, truth, **options)
    with tempfile.TemporaryDirectory() as folder:
        ways = zip((forecast, truth), (forecast_way, truth_way), calendars, "ft", strict=True)
        model, observed = (saved(array, way, calendar, Path(folder, name)) for array, way, calendar, name in ways)
        in_memory = [way["format"] == "memory" for way in (forecast_way, truth_way)]
        if len({"standard" if kept else name for name, kept in zip(calendars, in_memory, strict=True)}) > 1:
            with pytest.raises(ValueError, match="different calendars"):
                stf.score({"model": model}, observed, **options)
            return
        results = stf.score({"model": model}, observed, **options)
    for name, result in clean.items():
        torch.testing.assert_close(results[name].per_lead, result.per_lead, atol=3e-5, rtol=0)
