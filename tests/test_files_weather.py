"""`--preset weather` and `--maps`, against WeatherBench's own values and against xarray."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr

import stfmetrics as stf
from stfmetrics.measure import size
from stfmetrics.scoring.scorer import Scorer
from tests import test_cli_support as support
from tests.more_reference import peer_case, peer_value
from tests.test_cli_support import DAY, forecast_of, scores, series
from tests.test_files_variables import pair

reporting, command = support.reporting, support.command
pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")
HOURS = np.timedelta64(12, "h")
#: The reference's channels, as WeatherBench 2 names their variables.
VARIABLES = ["geopotential", "2m_temperature", "10m_u_component_of_wind", "10m_v_component_of_wind"]
CHANNELS = ["geopotential_500", *VARIABLES[1:]]
WEATHER = "--preset weather"


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    """The reference's globe in WeatherBench 2's layout, over a leap day. Each valid time occurs once."""
    globe = {name: np.asarray(values) for name, values in peer_case("globe").items()}
    folder = tmp_path_factory.mktemp("stores")
    grid = {"latitude": globe["lat"], "longitude": globe["lon"]}
    leads = np.arange(1, 4) * HOURS
    starts = np.datetime64("2020-02-25T00", "ns") + np.arange(5) * 3 * HOURS
    valid = pd.DatetimeIndex((starts[:, None] + leads).ravel())

    def dataset(values, coords):
        array = xr.DataArray(values, coords | {"name": VARIABLES} | grid, [*coords, "name", *grid])
        whole = array.transpose(..., "longitude", "latitude").to_dataset("name")
        whole["geopotential"] = whole.geopotential.expand_dims(level=[500], axis=len(coords))
        for name, units in zip(VARIABLES, ["m**2 s**-2", "K", "m s**-1", "m s**-1"], strict=True):
            whole[name].attrs["units"] = units
        return whole

    truth = dataset(globe["target"].reshape(15, 4, 19, 36), {"time": valid})
    normal = np.zeros((2, 366, 4, 19, 36))
    normal[valid.hour // 12, valid.day_of_year - 1] = globe["climatology"].reshape(15, 4, 19, 36)
    normal = dataset(normal, {"hour": [0, 12], "dayofyear": np.arange(1, 367)})
    normal["2m_temperature"] = (normal["2m_temperature"] - 273.15).assign_attrs(units="degC")
    written = {
        "model": dataset(globe["preds"], {"time": starts, "prediction_timedelta": leads}).drop_attrs(),
        "ensemble": dataset(globe["members"], {"time": starts, "number": range(4), "prediction_timedelta": leads}),
        "era5": truth.reindex(level=[300, 500, 850]).assign(
            land_sea_mask=truth[VARIABLES[1]][0].drop_vars("time"), msl=truth[VARIABLES[1]]
        ),
        # Its own way up, and from -180.
        "normal": normal.assign_coords(longitude=(normal.longitude + 180) % 360 - 180)
        .sortby("longitude")
        .isel(latitude=slice(None, None, -1)),
    }
    for name, one in written.items():
        one.to_zarr(folder / f"{name}.zarr", zarr_format=2)
    return folder


def in_order(result, key):
    """A score with its channels as the reference has them."""
    axes = result.axes[key]
    return result.per_lead[key].numpy().take([axes["channel"].index(x) for x in CHANNELS], list(axes).index("channel"))


def matches(found, peer, rtol=1e-6):
    np.testing.assert_allclose(found, peer_value(peer), rtol=rtol)


def test_weatherbench_2_stores_give_its_values_and_maps_through_shards(reporting, stores):
    line = f"score {stores}/model.zarr --truth {stores}/era5.zarr {WEATHER} --climatology {stores}/normal.zarr"
    line += " --set protocol=weatherbench2 --regions all --maps --bootstrap 20 --block 1"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(support.output, "write_report", lambda *_, **__: None)
        for shard in (0, 1):
            reporting.run(f"{line} --shard {shard}/2", f"shard{shard}")
    result = reporting.run("merge shard0 shard1").results["model"]
    assert result.axes["rmse"]["region"] == stf.weather.REGIONS
    for key in ("rmse", "mae", "acc"):
        matches(in_order(result, key)[:, 0], f"wb2_{key}")
    matches(in_order(result, "bias")[:, 0], "wb2_bias", 1e-5)
    matches(result.per_lead["wind_rmse"][:, 0, 0], "wb2_wind_rmse")
    order = [
        stf.weather.REGIONS.index(name)
        for name in ("global", "tropics", "northern-hemisphere", "europe", "north-america")
    ]
    matches(in_order(result, "rmse")[:, order], "wb2_rmse_regions")
    assert "_map" not in reporting.printed + Path("out/scores.csv").read_text()
    with xr.open_dataset("out/scores.nc", decode_timedelta=False) as saved:
        drawn = saved.rmse_map.sel(model="model", channel="2m_temperature")
        matches(drawn, "wb2_rmse_map", 1e-5)
        assert drawn.lat.values.tolist() == list(range(-90, 91, 10))
        assert (drawn.lon.values[-1], drawn.lon.units, drawn.rmse_map_units) == (350, "degrees_east", "K")
        assert "acc_map" in saved and "rmse_low" in saved and "rmse_map_low" not in saved


def test_the_default_protocol_and_an_ensemble_beside_a_single_forecast(stores):
    with xr.open_zarr(stores / "model.zarr") as lazy, xr.open_zarr(stores / "normal.zarr") as normal:
        models = {"one": lazy, "many": stores / "ensemble.zarr"}
        results = stf.score(models, stores / "era5.zarr", "weather", climatology=normal, baseline="climatology")
    matches(in_order(results["one"], "acc"), "wbx_acc")
    matches(in_order(results["one"], "activity"), "wbx_activity")
    matches(in_order(results["many"], "crps"), "wb2_crps")
    matches(in_order(results["one"], "crps"), "wb2_mae")
    assert not results["climatology"].per_lead["activity"].any()
    assert results["one"].to_xarray().lead.units == "hours"


def test_era5_members_in_grib(command, data):
    path = data / "era5_members.grib"
    with xr.open_dataset(path, engine="cfgrib", indexpath="") as file:
        members = file.load().astype(float)
    control = members.isel(number=0, drop=True).drop_vars(["step", "valid_time"])
    control.to_netcdf("control.nc")
    run = command.run(f"score {path} --truth control.nc {WEATHER}")
    result, weights = run.results["era5_members"], stf.latitude_weights(members.latitude.values).numpy()
    assert result.axes["rmse"]["channel"] == ("z_500", "z_850", "t_500", "t_850")
    assert result.scores["crps"].data_units == ("m**2 s**-2",) * 2 + ("K",) * 2
    squared = ((members.mean("number") - control) ** 2 * weights).mean(["time", "latitude", "longitude"])
    expected = np.sqrt(squared[["z", "t"]].sel(isobaricInhPa=[500, 850]).to_dataarray().values.ravel())
    assert scores(run, "rmse")[0] == pytest.approx(expected, rel=1e-4)


def weighted(data):
    return (data * xr.DataArray(stf.latitude_weights(data.lat.values)[:, 0], dims="lat")).mean(["lat", "lon"])


def test_it_scores_what_both_files_have_and_finds_the_winds(command):
    forecast, truth = (
        one.assign(
            u=one.z, v=2 * one.z, u10=one.tp, v10=one.tp, lsm=one.tp[(0,) * (one.tp.ndim - 2)].reset_coords(drop=True)
        )
        for one in pair()
    )
    run = command.score(forecast, truth.drop_vars("t2m").sel(level=[850, 500]), WEATHER)
    axes = run.results["model"].axes
    assert axes["rmse"]["channel"] == ("z_500", "z_850", "tp", "u_500", "u_850", "v_500", "v_850", "u10", "v10")
    assert axes["wind_rmse"]["channel"] == ("wind_500", "wind_850", "wind_10")
    assert scores(run, "wind_rmse")[0] == pytest.approx(np.sqrt([5, 45, 50]))
    assert run.facts["Variables left out"].startswith("t2m")
    assert run.facts["Levels left out"].startswith("z, u, v: 700")
    line = f"score model.nc --truth truth.nc {WEATHER} --set wind="
    assert scores(command.run(f"{line}u,v"), "wind_rmse")[0] == pytest.approx(np.sqrt([5, 45]))
    assert scores(command.run(f"{line}u10,v10"), "wind_rmse")[0] == pytest.approx(np.sqrt(50))
    assert "wind_rmse" not in command.run(f"{line}none").results["model"].scores
    assert command.run(f"score model.nc:tp --truth truth.nc {WEATHER}").results["model"].axes["mae"]["channel"] == (
        "tp",
    )


@pytest.mark.parametrize("cycle", [None, "month", "dayofyear"])
def test_a_climatology_by_day_by_month_or_constant(cycle):
    forecast, truth = (one[["z", "t2m"]] for one in pair())
    normal = truth.mean("time") if cycle is None else 0.9 * truth.groupby(f"time.{cycle}").mean()
    valid = forecast.init_time + forecast.lead_time
    usual = normal if cycle is None else normal.sel({cycle: getattr(valid.dt, cycle)})
    p, t = forecast - usual, truth.sel(time=valid) - usual
    pt, pp, tt = (weighted(one).mean("init_time") for one in (p * t, p * p, t * t))
    expected = pt / np.sqrt(pp * tt)
    found = stf.score(forecast, truth, "weather", climatology=normal)["model"].per_lead["acc"]
    np.testing.assert_allclose(
        found, np.column_stack([expected.z.transpose("lead_time", "level"), expected.t2m]), rtol=1e-6
    )


def test_a_grid_saved_as_points_scores_and_maps_as_the_grid():
    truth = series()
    forecast = forecast_of(truth) * truth[0].drop_vars("time")
    options = {"preset": "weather", "regions": ["tropics", "antarctic"], "maps": True}
    grid = stf.score(forecast, truth, **options)["model"]
    flat = (one.stack(point=["lat", "lon"]).reset_index("point") for one in (forecast, truth))
    points = stf.score(*flat, weights="latitude", **options)["model"]
    torch.testing.assert_close(points.per_lead["rmse"], grid.per_lead["rmse"])
    torch.testing.assert_close(points.per_lead["mae_map"], grid.per_lead["mae_map"].flatten(-2))
    assert points.to_xarray().mae_map.lon.values.tolist() == 4 * truth.lon.values.tolist()


def test_a_built_preset_keeps_its_channels_order_and_must_fit_the_grid():
    forecast, truth = pair()
    channels = ["tp", "z_500", "z_700", "z_850", "t2m"]
    built = stf.presets.weather(lat=truth.lat.values, lon=truth.lon.values, channels=channels, regions=["arctic"])
    result = stf.score(forecast, truth, built)["model"]
    assert result.per_lead["bias"][0, 0].tolist() == pytest.approx([5, 1, 2, 3, 4])
    with pytest.raises(ValueError, match="another `lat` than the truth has, which runs from 60 to -60"):
        stf.score(forecast, truth.sortby(-truth.lat), built)


def test_maps_of_a_cropped_projected_grid_have_its_coordinates(reporting):
    truth = (
        series()
        .rename(lat="yc", lon="xc")
        .assign_coords(yc=("yc", [75.0, 50, 25, 0], {"units": "km"}), xc=("xc", 25.0 * np.arange(6), {"units": "km"}))
    )
    truth = truth.assign_coords(
        lat=(80 + truth.yc / 25 + truth.xc / 100).drop_attrs().variable,
        lon=(truth.yc + truth.xc).drop_attrs().T.variable,
    )
    truth[:, 1, 2] = np.nan
    forecast = forecast_of(truth.fillna(0)).drop_vars(["lat", "lon"], errors="ignore")[..., 1:, 2:]
    run = reporting.score(
        forecast, truth, "--preset sea-ice --set only=mae,centroid_error --maps --baseline persistence"
    )
    assert list(run.results["model"].scores) == ["mae", "centroid_error", "mae_map"]
    kept = truth[:, 1:, 2:]
    with xr.open_dataset("out/scores.nc", decode_timedelta=False) as saved:
        found = saved.mae_map.sel(model="persistence", lead=2)
        np.testing.assert_allclose(found, abs(kept[:9].values - kept[2:11].values).mean(0), rtol=1e-6)
        assert (found.y.values.tolist(), found.x.values.tolist(), found.x.units) == (
            [50, 25, 0],
            [50, 75, 100, 125],
            "km",
        )
        np.testing.assert_array_equal(found.lon, kept.lon.T)
    start = np.datetime64(run.example.start)
    np.testing.assert_array_equal(run.example.sel(model="truth", lead=3)[0], kept.sel(time=start + 3 * DAY))
    np.testing.assert_array_equal(run.example.sel(model="persistence", lead=3)[0], kept.sel(time=start))


def test_lone_variables_pair_whatever_their_names_and_pick_their_own_climatology():
    forecast, truth = pair()
    options = {"preset": "weather", "climatology": truth.mean("time")}
    masks = stf.weather.regions(truth.lat.values, truth.lon.values, ["tropics"])
    renamed = stf.score(forecast.t2m.rename("tas"), truth.t2m, regions=masks, **options)["model"]
    whole = stf.score(forecast, truth, regions="tropics", **options)["model"]
    torch.testing.assert_close(renamed.per_lead["acc"], whole.per_lead["acc"][..., 3:4])


def test_curves_and_an_index_have_no_maps():
    forecast, truth = (one.tp for one in pair())
    keys = stf.score(forecast.expand_dims(member=2), truth, "ensemble", maps=True)["model"].scores
    assert "crps_map" in keys and "rank_histogram" in keys and "rank_histogram_map" not in keys
    with pytest.raises(ValueError, match="`maps` needs a grid or points"):
        stf.score(forecast.mean(["lat", "lon"]), truth.mean(["lat", "lon"]), maps=True)


def test_jobs_that_differ_in_maps_levels_or_protocol_do_not_merge(command):
    line = command.saved(*pair(), WEATHER)
    command.run(f"{line} --shard 0/2", "first")
    for option, cause in (
        ("--maps", "rmse_map"),
        ("--levels 500", "channels"),
        ("--set protocol=weatherbench2", "protocol"),
    ):
        command.run(f"{line} --shard 1/2 {option}", "second")
        assert cause in command.refused("merge first second")


def test_a_job_without_the_newer_records_still_merges(command):
    line = command.saved(forecast_of(series()), series())
    for shard in (0, 1):
        command.run(f"{line} --shard {shard}/2", f"job{shard}")
    record = json.loads((path := Path("job0/state/run.json")).read_text())
    del record["example"], record["options"]["--maps"], record["options"]["--levels"]
    path.write_text(json.dumps(record))
    assert scores(command.run("merge job0 job1")) == support.ERRORS


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (
            "--regions tropics,atlantis",
            "'atlantis', which is neither a file nor a known region. Choose all, or from global",
        ),
        ("--set anomalies=true", "acc is taken from anomalies. Pass --climatology FILE"),
        ("--set only=rmse,activity", "Pass --climatology FILE"),
        ("--set climatology=normal.nc", "Use --climatology"),
        ("--climatology no_tp.nc", "no_tp.nc has no variable 'tp'"),
        ("--climatology no_700.nc", "For the variable z: no_700.nc has no channel or level 700"),
        ("--climatology no_day.nc", "no_day.nc lacks dayofyear 30"),
        ("--set wind=u,v", "unknown channel 'u'"),
        ("--set protocol=wb3", "Unknown --set protocol 'wb3'"),
        ("--truth bare.nc", "has no latitude for each row"),
        ("--truth other.nc", "other.nc has no variable 'z'. It has: a, b"),
    ],
)
def test_bad_input_names_the_cause(command, options, cause):
    forecast, truth = pair()
    normal = truth.groupby("time.dayofyear").mean()
    normal.drop_vars("tp").to_netcdf("no_tp.nc")
    normal.drop_sel(level=700).to_netcdf("no_700.nc")
    normal.drop_sel(dayofyear=30).to_netcdf("no_day.nc")
    truth.drop_vars(["lat", "lon"]).to_netcdf("bare.nc")
    truth[["t2m", "tp"]].rename(t2m="a", tp="b").to_netcdf("other.nc")
    line = command.saved(forecast.drop_vars(["lat", "lon"]), truth, WEATHER)
    assert cause in command.refused(f"{line} {options}")


def test_maps_past_the_limit_are_refused_at_the_first_batch(command, monkeypatch):
    updates, update = [], Scorer.update
    monkeypatch.setattr(Scorer, "update", lambda *given: (updates.append(1), update(*given)))
    monkeypatch.setattr("stfmetrics.files.stream.BATCH_BYTES", 1000)
    monkeypatch.setattr(size, "_MOST_BYTES", 2000)
    message = command.refused(command.saved(*pair(), f"{WEATHER} --maps"))
    assert "3 leads x 5 channels x 24 cells" in message and "Map fewer --leads, --levels or variables" in message
    assert len(updates) <= 1
    assert "none of centroid_error is" in command.refused(
        command.saved(forecast_of(series()), series(), "--preset sea-ice --set only=centroid_error --maps")
    )
