"""`stf.score` with the weather preset on Zarr stores laid out as WeatherBench 2's, beside an xarray script."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import xarray as xr

import stfmetrics as stf
from benchmarks.timing import against, best_times, in_mode, print_header, print_row, start

LEVELS = [500, 700, 850]
ON_LEVELS = ["geopotential", "temperature", "u_component_of_wind", "v_component_of_wind", "specific_humidity"]
AT_SURFACE = ["2m_temperature", "10m_u_component_of_wind", "10m_v_component_of_wind", "mean_sea_level_pressure", "tp"]
STEP, BATCH = pd.Timedelta(hours=12), 16
CELLS = ["latitude", "longitude"]


def write_stores(folder, rows, starts, leads):
    """20 channels of noise, a chunk for each time and variable, and a climatology of the days that are needed."""
    random, first = np.random.default_rng(0), pd.Timestamp("2020-01-01")
    grid = {"longitude": np.arange(2 * rows - 2) * 180 / (rows - 1), "latitude": np.linspace(-90, 90, rows)}
    times = pd.date_range(first, periods=starts + leads, freq=STEP)
    axes = {
        "forecast": {"time": times[:starts], "prediction_timedelta": np.arange(1, leads + 1) * STEP.to_numpy()},
        "truth": {"time": times},
        "climatology": {"hour": [0, 12], "dayofyear": np.unique(times.dayofyear)},
    }
    for role, own in axes.items():
        for name in (*ON_LEVELS, *AT_SURFACE):
            coords = own | ({"level": LEVELS} if name in ON_LEVELS else {}) | grid
            values = random.standard_normal([len(labels) for labels in coords.values()], np.float32)
            chunks = [1 if axis in own else len(labels) for axis, labels in coords.items()]
            data = xr.DataArray(values, coords, tuple(coords)).to_dataset(name=name)
            encoding = {name: {"chunks": chunks, "compressors": {"id": "blosc", "cname": "lz4", "shuffle": 1}}}
            data.to_zarr(folder / f"{role}.zarr", mode="a", encoding=encoding, zarr_format=2)


def stores(folder):
    return [xr.open_zarr(folder / f"{x}.zarr", chunks=None) for x in ("forecast", "truth", "climatology")]


def script(folder, regions):
    """What a careful user writes: a start at a time, and every region's weighted mean in one matrix product."""
    forecasts, truth, normals = stores(folder)
    lat, lon = truth.latitude.values, truth.longitude.values
    masks = np.stack(
        [np.broadcast_to(x, (len(lat), len(lon))) for x in stf.weather.regions(lat, lon, regions).values()]
    )
    weights = masks * stf.latitude_weights(lat).numpy()
    weights = (weights / weights.sum((1, 2), keepdims=True)).astype("f4")
    weights = xr.DataArray(weights, dims=["region", *CELLS]).transpose("region", *CELLS[::-1]).copy(deep=True)

    def mean(data):
        return data.map(lambda one: xr.dot(one, weights, dim=CELLS, optimize=True).astype(float))

    sums = dict.fromkeys(["squared", "absolute", "error", "pp", "tt", "pt"], 0)
    for position, time in enumerate(forecasts.time):
        if position % BATCH == 0:
            # Neighbouring starts share their truth, and picking frames is far faster in memory than in the store.
            needed = np.unique(forecasts.time[position : position + BATCH] + forecasts.prediction_timedelta)
            observed = truth.sel(time=slice(needed[0], needed[-1])).load()
            usual = normals.sel(dayofyear=np.unique(observed.time.dt.dayofyear)).load()
        p = forecasts.sel(time=time, drop=True).load()
        valid = (time + p.prediction_timedelta).drop_vars("time")
        t, normal = observed.sel(time=valid), usual.sel(hour=valid.dt.hour, dayofyear=valid.dt.dayofyear)
        error, p, t = p - t, p - normal, t - normal
        for name, values in zip(sums, (error * error, abs(error), error, p * p, t * t, p * t), strict=True):
            sums[name] = sums[name] + mean(values.reset_coords(drop=True)) / forecasts.sizes["time"]
    return {
        "rmse": sums["squared"] ** 0.5,
        "mae": sums["absolute"],
        "acc": sums["pt"] / (sums["pp"] * sums["tt"]) ** 0.5,
    }


def reading(folder):
    """Every chunk once."""
    for data in stores(folder):
        axis = "time" if "time" in data.dims else "dayofyear"
        for position in range(data.sizes[axis]):
            data.isel({axis: position}).load()


def ours(folder, regions):
    files = {"truth": folder / "truth.zarr", "climatology": folder / "climatology.zarr"}
    return stf.score(folder / "forecast.zarr", preset="weather", regions=regions, device="cpu", **files)["forecast"]


def require_agreement(result, theirs):
    for key, data in theirs.items():
        expected = data.geopotential.sel(level=500).transpose("prediction_timedelta", "region")
        found = result.per_lead[key][..., result.axes[key]["channel"].index("geopotential_500")]
        # The script adds up in float32.
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5, err_msg=key)


def main():
    _, chosen = start(__doc__)
    columns = ["Forecast, GB", "Ours, s", "Script, s", "Only reading, s", "Script / ours (target)", "Ours / reading"]
    print_header("20 channels, 13 regions and a climatology", *columns)
    for name, shape in {"1.5 degrees": (121, 32, 10), "0.25 degrees": (721, 3, 3)}.items():
        if not chosen(name):
            continue
        with tempfile.TemporaryDirectory() as temporary:
            write_stores(folder := Path(temporary), *shape)
            # An earlier run has filled the cache.
            require_agreement(in_mode("compiled", partial(ours, folder, "all"))(), script(folder, None))
            calls = [partial(ours, folder, "all"), partial(script, folder, None), partial(reading, folder)]
            own, theirs, read = best_times(dict(enumerate(calls)), torch.device("cpu"), rounds=1).values()
        size = 4e-9 * 20 * (2 * shape[0] - 2) * np.prod(shape)
        times = (f"{x:.2f}" for x in (size, own, theirs, read))
        print_row(f"{name}, {shape[1]} starts, {shape[2]} leads", *times, against(theirs / own, 2), f"{own / read:.2f}")


if __name__ == "__main__":
    main()
