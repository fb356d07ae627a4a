"""Inputs whose scores the peers' own code gave. Those made from a formula need no data file."""

import numpy as np
import xarray as xr

CLASS_OF_KEY = {
    "mae": "MAEPerForecastDay",
    "rmse": "RMSEPerForecastDay",
    "mean_target": "SpatialMeanGroundTruthPerForecastDay",
    "mean_prediction": "SpatialMeanPredictionPerForecastDay",
    "accuracy": "IceNetAccuracyPerForecastDay",
    "sie_error": "SeaIceExtentErrorPerForecastDay",
    "iiee": "IntegratedIceEdgeErrorPerForecastDay",
    "diiee": "DistanceAveragedIceEdgeErrorPerForecastDay",
    "centroid_error": "CentroidErrorPerForecastDay",
    "ssim": "SSIMPerForecastDay",
}


def _single(*fields):
    return [np.float32(field) for field in fields]


def sea_ice_formula():
    sample, lead, _, row, column = np.indices((2, 2, 1, 12, 14))
    land = np.zeros((12, 14), bool)
    land[5:9, 10:] = True
    eighths = 9 + 2 * lead + sample - row - column // 3, 7 + lead - row + (column + sample) % 3
    return *_single(*(np.where(land, 0, field.clip(0, 8) / 8) for field in eighths)), land


def video_formula():
    sample, lead, channel, row, column = np.indices((3, 4, 2, 32, 40))
    across = column - 3 * sample - 5 * channel

    def blob(speed, start, width):
        return np.exp(-((row - 10 - speed * lead) ** 2 + (across - start) ** 2) / width)

    return _single(1.1 * blob(2.5, 13, 55) + 0.02 * np.sin(row * column + lead), blob(2, 12, 40))


def vil_formula():
    sample, lead, _, row, column = np.indices((2, 3, 1, 48, 64))
    preds = 240 + (row + column) % 5 - 4 * abs(row - 21 - 4 * lead) - 5 * abs(column - 28 + sample)
    target = 250 + (row * column) % 7 - 5 * abs(row - 20 - 2 * lead) - 4 * abs(column - 30 - sample)
    return _single(preds.clip(0, 255), target.clip(0, 255))


def enso_formula():
    sample, lead, _, row, column = np.indices((20, 14, 1, 24, 48))
    tongue = np.exp(-((row - 11) ** 2) / 12 - (column - 26) ** 2 / 90)
    return _single(
        0.2 + 1.6 * tongue * np.sin(0.7 * sample + 0.24 * lead + 0.3 * np.sin(sample * lead)),
        0.1 * np.cos(row + column + sample) + 2 * tongue * np.sin(0.7 * sample + 0.15 * lead),
    )


def persistence(record, starts, leads):
    starts = np.array(starts)[:, None]
    return _single(record[starts + np.zeros(leads, int), None], record[starts + 1 + np.arange(leads), None])


def radar(data):
    return xr.load_dataset(data / "radar_meteoswiss.nc").rain_rate.values


def radar_real(data):
    return persistence(np.nan_to_num(radar(data)[:, 128:512, 163:547]), (0, 9, 18), 12)


def sea_ice_real(data):
    packed = xr.load_dataset(data / "seaice_nsidc_2017.nc", mask_and_scale=False).ice_conc.values
    land = packed.max(0) > 250
    return *persistence(packed / 250 * ~land, (0, 10, 20, 30), 7), land


def assert_matches(actual, expected, rtol=1e-6):
    np.testing.assert_allclose(np.asarray(actual), expected, rtol=rtol, atol=1e-12)
