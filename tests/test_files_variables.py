"""Many variables and levels in one run."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import stfmetrics as stf
from stfmetrics.files import source, stack, stream
from stfmetrics.files.stored import Stored
from tests import producers
from tests import test_cli_support as support
from tests.test_cli_support import DAY, scores, series

reporting, command = support.reporting, support.command
LEVELS = [500, 700, 850]
#: The forecast's error in each channel, at the first lead. It grows in proportion to the lead.
ERRORS = {"z_500": 1, "z_700": 2, "z_850": 3, "t2m": 4, "tp": 5}
UNITS = {"z": "m2 s-2", "t2m": "K", "tp": "mm"}


def pair():
    """A forecast and the truth, of a variable on levels and two at the surface."""
    field = series().drop_attrs(deep=False).astype(float)
    truth = xr.Dataset({"z": field * xr.DataArray(LEVELS, {"level": LEVELS}), "t2m": 280 + field, "tp": 3 * field})
    starts = xr.DataArray(truth.time.values[:-3], dims="init_time")
    leads = xr.DataArray(np.arange(1, 4) * DAY, dims="lead_time")
    errors = xr.Dataset({"z": ("level", [1, 2, 3]), "t2m": 4, "tp": 5}) * (leads / DAY)
    forecast = (truth.sel(time=starts + leads).drop_vars("time") + errors).assign_coords(
        init_time=starts, lead_time=leads
    )
    for data in (forecast, truth):
        for name, units in UNITS.items():
            data[name].attrs["units"] = units
    return forecast, truth


def biases(result):
    """By channel, once the growth with the lead is checked."""
    values = result.per_lead["bias"].numpy() / np.arange(1, 4)[:, None]
    np.testing.assert_allclose(values, values[[0, 0, 0]], rtol=1e-4)
    return pytest.approx(dict(zip(result.axes["bias"]["channel"], values[0], strict=True)), rel=1e-4)


def some(*names):
    return {name: ERRORS[name] for name in names}


def test_surface_and_level_variables_are_channels_with_their_own_units(command):
    forecast, truth = pair()
    forecast["t2m"] = (forecast.t2m - 273.15).assign_attrs(units="degC")
    forecast["tp"] = (forecast.tp / 1000).assign_attrs(units="m")
    command.saved(
        forecast.assign_coords(level=("level", 100 * np.array(LEVELS), {"units": "Pa"})), truth.sortby(-truth.level)
    )
    run = command.run("score model.nc:z,t2m,tp --truth truth.nc --baseline persistence")
    assert biases(run.results["model"]) == ERRORS
    assert run.results["persistence"].scores["rmse"].data_units == ("m2 s-2",) * 3 + ("K", "mm")
    assert run.facts["Units of model"] == "t2m: converted from degC to K | tp: converted from m to mm"
    assert (run.units, run.variable) == (None, "z,t2m,tp")
    stays = (truth.isel(time=slice(9)) - truth.isel(time=slice(1, 10)).drop_vars("time")).mean()
    assert scores(run, "bias", "persistence")[0, 3:] == pytest.approx([float(stays.t2m), float(stays.tp)], abs=1e-6)
    run = command.run("score model.nc --truth truth.nc:t2m,z --levels 850,500")
    assert run.results["model"].axes["bias"]["channel"] == ("t2m", "z_850", "z_500")
    assert biases(run.results["model"]) == some("t2m", "z_850", "z_500")


def test_equal_names_pair_and_the_others_pair_in_order(command):
    forecast, truth = pair()
    command.saved(forecast.rename(t2m="tas"), truth)
    assert biases(command.run("score model.nc:tp,tas --truth truth.nc:t2m,tp").results["model"]) == some("t2m", "tp")


def test_a_dataset_stands_for_the_list_of_its_variables():
    forecast, truth = pair()
    assert biases(stf.score(forecast, truth)["model"]) == ERRORS
    assert biases(stf.score(forecast[["tp", "t2m"]].chunk(init_time=2), truth)["model"]) == some("tp", "t2m")
    # The one variable with the most axes is still picked where the truth has no other.
    assert stf.score(forecast, truth.z)["model"].axes["bias"]["channel"] == ("500", "700", "850")
    with pytest.raises(ValueError, match=r"the truth has no variable 'tp'.*data\[\['A', 'B'\]\]"):
        stf.score(forecast[["t2m", "tp"]], truth[["t2m", "z"]])


def test_each_variable_may_have_files_of_its_own(command):
    forecast, truth = pair()
    for name in truth:
        for half in (0, 1):
            truth[name][6 * half : 6 * half + 6].to_netcdf(f"era_{name}_{half}.nc")
    for number in range(9):
        forecast.isel(init_time=number).to_netcdf(f"run{number}.nc")
    line = "score run*.nc:z,t2m,tp --truth era_*.nc"
    run = command.run(line)
    assert biases(run.results["run"]) == ERRORS
    assert len(run.inputs["the truth"]) == 6
    forecast.isel(init_time=4).drop_vars("tp").to_netcdf("run4.nc")
    assert "run4.nc has 'z' and no variable 'tp'" in command.refused(line)


def test_large_zarr_variables_are_read_in_threads(tmp_path, monkeypatch):
    monkeypatch.setattr(stack, "_THREADED_BYTES", 0)
    for name, data in zip(("model", "truth"), pair(), strict=True):
        data.to_zarr(tmp_path / f"{name}.zarr", consolidated=False)
    assert biases(stf.score(f"{tmp_path}/model.zarr:z,t2m,tp", tmp_path / "truth.zarr")["model"]) == ERRORS


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("model.nc:z,msl --truth truth.nc", "model.nc has no variable 'msl'. It has: z, t2m, tp"),
        ("model.nc:z,tp --truth few.nc", "few.nc has no variable 'tp'. It has: z, t2m. Name"),
        ("model.nc:z,tp --truth truth.nc:z", "only z of truth.nc is named"),
        ("model.nc:z,z --truth truth.nc", "named twice"),
        ("model.nc:t2m,tp --truth truth.nc:tp,z", "For the variable z: "),
        ("model.nc:z,t2m --truth few.nc", "For the variable z: few.nc has no channel or level 700"),
        ("model.nc:z,t2m --truth truth.nc --levels 300", "no channel or level 300, only 500, 700, 850"),
        ("model.nc:t2m,tp --truth truth.nc --levels 300", "--levels needs a variable that has levels"),
        ("model.nc:z,t2m --truth truth.nc --forecast-scale 2", "--forecast-scale must say which it is for"),
        ("model.nc:z,t2m --truth truth.nc --truth-units tp=m", "--truth-units names 'tp'"),
        ("mixed.nc:t2m,tp --truth truth.nc", "tp has 2 members and t2m has 1"),
    ],
)
def test_bad_input_names_the_cause(command, line, cause):
    forecast, truth = pair()
    command.saved(forecast, truth)
    truth[["z", "t2m"]].sel(level=[500, 850]).to_netcdf("few.nc")
    forecast.assign(tp=forecast.tp.expand_dims(member=2)).to_netcdf("mixed.nc")
    assert cause in command.refused(f"score {line}")


def test_factors_units_and_impossible_values_go_by_variable(command):
    forecast, truth = pair()
    forecast["z"] = (forecast.z / 9.8).assign_attrs(units="gpm")
    truth["tp"].attrs["units"] = "kg"
    line = command.saved(forecast, truth, "--forecast-scale z=9.8 --truth-units tp=mm").replace(
        "model.nc", "model.nc:z,tp"
    )
    run = command.run(line)
    assert biases(run.results["model"]) == some("z_500", "z_700", "z_850", "tp")
    assert (run.options["--forecast-scale"], run.options["--truth-units"]) == ({"z": 9.8}, {"tp": "mm"})
    truth["tp"][5, 0, 0] = -999
    truth.to_netcdf("truth.nc")
    assert "--missing-value=-999" in command.refused(line)


def test_an_accumulation_keeps_its_periods_and_lacks_the_first_lead(command):
    def messages(start, steps, error):
        when = {"dataTime": 100 * start}
        for step in steps:
            yield 280 + start + step + error, when | {"shortName": "2t", "step": step}
            keys = {"productDefinitionTemplateNumber": 8, "paramId": 228228, "stepRange": f"{step - 6}-{step}"}
            yield from [(start + step + 2 * error, when | keys)] * (step > 0)

    producers.write_grib("model.grib", [*messages(0, [0, 6, 12], 1), *messages(6, [0, 6, 12], 1)])
    producers.write_grib("truth.grib", messages(0, [0, 6, 12, 18], 0))
    run = command.run("score model.grib:tp,t2m --truth truth.grib --group-by hour")
    assert run.results["model"].axes["bias"]["lead"] == (0, 6, 12)
    by_hour = scores(run, "bias")
    np.testing.assert_allclose(by_hour[[0, 1, 2], [0, 6, 18]], [[np.nan, 1], [2, 1], [2, 1]], atol=1e-4)
    assert run.warnings == ["tp lacks 2 frames that other variables have, and is scored on the rest."]


def test_a_climatology_is_not_read_from_its_last_day_to_its_first(monkeypatch):
    forecast, truth = (one.t2m for one in pair())
    shift = np.datetime64("2020-12-26") - truth.time.values[0]
    forecast, truth = (
        forecast.assign_coords(init_time=forecast.init_time + shift),
        truth.assign_coords(time=truth.time + shift),
    )
    days = xr.DataArray(np.arange(1, 367), dims="dayofyear")
    normal = (days * xr.ones_like(truth[0]).drop_vars("time")).assign_coords(dayofyear=days).expand_dims(hour=[0, 12])
    sizes, read = [], Stored.read

    def counted(stored, cuts):
        sizes.append((values := read(stored, cuts)).size * ("hour" in stored.sizes))
        return values

    monkeypatch.setattr(Stored, "read", counted)
    monkeypatch.setattr(source, "_MOST_SKIPPED_BYTES", 0)
    result = stf.score(forecast, truth, climatology=normal, baseline="climatology")["climatology"]
    valid = forecast.init_time + forecast.lead_time
    expected = (valid.dt.dayofyear - truth.sel(time=valid)).mean(["init_time", "lat", "lon"])
    assert result.per_lead["bias"].numpy() == pytest.approx(expected.values)
    assert sum(sizes) == 11 * truth[0].size


@settings(max_examples=5)
@given(st.randoms(use_true_random=False), st.sampled_from([1, 10**4, 10**7]))
def test_any_order_and_batch_size_scores_as_each_variable_alone(random, batch_bytes):
    forecast, truth = pair()
    truth["tp"][random.randrange(12), 1] = np.nan

    def shuffled(data):
        data = data[random.sample(list(UNITS), 3)].isel(
            {dim: random.sample(range(n), n) for dim, n in data.sizes.items()}
        )
        return data.assign({name: one.transpose(*random.sample(one.dims, one.ndim)) for name, one in data.items()})

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stream, "BATCH_BYTES", batch_bytes)
        together = stf.score(shuffled(forecast), shuffled(truth), baseline="persistence")
    for name in UNITS:
        for model, alone in stf.score(forecast[name], truth[name], baseline="persistence").items():
            found = pd.DataFrame(together[model].per_lead["rmse"], columns=together[model].axes["rmse"]["channel"])
            found = found[[channel for channel in ERRORS if channel.startswith(name)]]
            np.testing.assert_allclose(found.squeeze(), alone.per_lead["rmse"], rtol=1e-6)
