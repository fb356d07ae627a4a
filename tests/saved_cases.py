"""The metrics whose results and checkpoints are kept in tests/saved, and the program that wrote them.

`python tests/saved_cases.py every-metric-N.zip` writes an archive with whichever stfmetrics is imported. An archive is
never written again, and a case never changes. A case that an archive lacks is newer than it.
"""

import sys
import tempfile
import warnings
import zipfile
from pathlib import Path

import numpy as np
import safetensors.torch

import stfmetrics as stf
from stfmetrics import enso, rainnet, seaice, weather

ROWS, COLUMNS = np.mgrid[:24, :48]
LAND = (ROWS < 4) & (COLUMNS < 9)
EVENTS = {"thresholds": [0.3, 0.6]}
BINS = {"bins": np.linspace(-0.5, 1.5, 21)}
RAIN = {"heavy_threshold": 0.7}
MEMBERS = {"layout": "BMTCHW"}
SPLIT = {"regions": {"west": COLUMNS < 30, "south": ROWS >= 9}, "groups": ["wet", "dry"], "bootstrap": 2, "seed": 3}
GLOBE = {"lat": np.linspace(-86, 86, 24), "lon": np.arange(48) * 7.5, "regions": ["tropics", "europe"]}
AREA = {"cell_area": 600.0 + ROWS, "land_mask": LAND}


class Huber(stf.Statistic):
    delta: float

    def measure(self, frames):
        return {"loss": frames.total(frames.error.abs().clamp(max=self.delta)), "cells": frames.cells}


class Own(stf.BaseDailyMetric):
    def __init__(self, *, delta, **options):
        super().__init__(Huber(delta), **options)

    def score(self, sums):
        return sums.loss / sums.cells


# The same whether this file is run or imported.
Own.__module__ = "saved_cases"


def _each(module, names, **options):
    return {name: (getattr(module, name), options) for name in names.split()}


CASES = {
    **_each(stf, "MAE MSE RMSE Bias MeanPrediction MeanTarget Correlation CentroidError"),
    **_each(stf, "CRPS SpreadSkillRatio RankHistogram PowerSpectrum LogSpectralDistance"),
    **_each(stf, "CSI ETS FAR HSS POD POFD SEDI FrequencyBias PeirceSkillScore BrierScore Reliability", **EVENTS),
    **_each(stf, "PSNR SSIM MeanCSI", data_range=1.0),
    **_each(stf, "FSS", windows=[1, 4], **EVENTS),
    **_each(stf, "Wasserstein", **BINS),
    **_each(stf, "QuantileError", quantiles=[0.5, 0.9], **BINS),
    **_each(stf, "AnomalyCorrelation", climatology=ROWS / 24),
    **_each(
        seaice,
        "CentroidErrorPerForecastDay DistanceAveragedIceEdgeErrorPerForecastDay FractionalSkillScorePerForecastDay "
        "IceEdgeDistance IceEdgeErrorComponents IceNetAccuracyPerForecastDay IntegratedIceEdgeErrorPerForecastDay "
        "MAEPerForecastDay RMSEPerForecastDay SSIMPerForecastDay SeaIceAreaError SeaIceExtentErrorPerForecastDay "
        "SpatialMeanGroundTruthPerForecastDay SpatialMeanPredictionPerForecastDay SpatialProbabilityScore",
    ),
    **_each(rainnet, "AMMD CMD CPMSE HRRE HRTS MPPE PDEM PEM", **RAIN),
    **_each(enso, "NinoCorrelation NinoRMSE"),
    "own": (Own, {"delta": 0.1, **SPLIT}),
    "split": (stf.Correlation, SPLIT),
    "cells": (stf.RMSE, {"land_mask": LAND, "mask": ROWS != 7, "weights": np.cos(ROWS[:, :1] / 20)}),
    "labels": (stf.MAE, {"leads": [0.5, 1, "last", 9], "channels": ["t2m"], "regions": {2: ROWS > 5, 1: ROWS < 9}}),
    "counts": (stf.Bias, {"leads": 4, "groups": 2, "per_channel": True, "denormalize": (280, 10.5)}),
    "pixels": (stf.MAE, {"reduction": "frame_sum", "rescale": 1.0, "clip": True, "as_bytes": True}),
    "pooled": (stf.CSI, {"thresholds": 0.5, "pool": 5, "inclusive": True}),
    "valid": (stf.FSS, {"thresholds": 0.5, "windows": 3, "padding": "valid", "inclusive": True}),
    "uniform": (stf.SSIM, {"data_range": 1, "window": "uniform", "window_size": 7, "sample_covariance": True}),
    "fair CRPS": (stf.CRPS, {"fair": True}),
    "fair Brier": (stf.BrierScore, {"fair": True, "inclusive": True, **EVENTS, **SPLIT}),
    "mean's RMSE": (stf.RMSE, MEMBERS),
    "mean's spectrum": (stf.PowerSpectrum, MEMBERS),
    "mean's distance": (stf.LogSpectralDistance, MEMBERS),
    "mean's quantile": (stf.QuantileError, {"quantiles": 0.9, **BINS, **MEMBERS}),
    "mean's Wasserstein": (stf.Wasserstein, BINS | MEMBERS),
    "Melsom": (seaice.DistanceAveragedIceEdgeErrorPerForecastDay, {"edge_length": "melsom", **AREA}),
    "areas": (seaice.IceEdgeDistance, AREA),
    "sizes": (seaice.FractionalSkillScorePerForecastDay, {"neighbourhood_size": [3, 9], "threshold": 0.3}),
    "record": (rainnet.PEM, {"scope": "record", "reduction": "mean", **RAIN}),
    "largest": (rainnet.PDEM, {"system": "largest", **RAIN}),
    "box": (enso.NinoRMSE, {"lat": np.linspace(-23, 23, 24), "lon": np.linspace(170, 264, 48), "months": 1}),
    "sea_ice": (stf.presets.sea_ice, AREA | SPLIT),
    "rainnet": (stf.presets.rainnet, RAIN),
    "ensemble": (stf.presets.ensemble, EVENTS),
    "nowcast": (stf.presets.nowcast, {"windows": 3, **EVENTS}),
    **_each(stf, "RPS ROCArea", **EVENTS),
    **_each(stf, "EnergyScore"),
    **_each(stf, "EconomicValue", cost_loss=[0.2, 0.5], **EVENTS),
    **_each(stf, "MultiScaleSSIM", data_range=1.0, exponents=[0.4, 0.6], window_size=3),
    **_each(weather, "SEEPS", dry_fraction=0.2 + ROWS / 40, heavy_threshold=0.5 + COLUMNS / 200),
    **_each(weather, "ZonalSpectrum", lat=np.linspace(-86, 86, 24)),
    "weather": (stf.presets.weather, {"climatology": ROWS / 24, "protocol": "weatherbench2", **GLOBE}),
    "Gaussian CRPS": (stf.CRPS, {"gaussian": True, "pool": 4, "pooling": "mean", "above": 0.2}),
    "stated Brier": (stf.BrierScore, {"probabilities": True, "thresholds": 0.5, "layout": "BTCHW"}),
    "stated ROC": (stf.ROCArea, {"probabilities": True, "thresholds": 0.5, "layout": "BTCHW"}),
    "below": (stf.CSI, {"thresholds": {"ramp": 0.2 + ROWS / 40}, "below": True, "pool": 5, "remainder": "pad"}),
    "map": (stf.CSI, {"thresholds": 0.5, "per_cell": True, "channels": ["rain"], "select": "rain", "units": "mm"}),
}


def build(name, **more):
    make, options = CASES[name]
    return make(**options | more)


def as_then(name):
    """Today's metric, with the former defaults where they have changed."""
    return build(name, **({"members": "mean"} if name.startswith("mean's") else {}))


def fed(metric, name, samples):
    """Fields from a formula, so that no random generator has to stay the same."""
    samples, (make, options) = np.array(samples), CASES[name]
    phase, lead = samples.reshape(-1, 1, 1, 1, 1), np.arange(4).reshape(-1, 1, 1, 1)

    def field(speed):
        waves = np.sin(ROWS / 4 + phase + speed * lead) * np.cos(COLUMNS / 6 - 2 * phase + 0.1 * lead)
        return np.clip(0.42 + 0.5 * waves + 0.04 * np.cos(ROWS * COLUMNS + 17 * speed + phase), 0, 1).astype("f4")

    has_members = name == "ensemble" or "M" in options.get("layout", getattr(make, "default_layout", ""))
    preds = np.stack([field(speed) for speed in (0.5, 0.1, 0.7)], 1) if has_members else field(0.5)
    metric.update(preds, field(0.25), sample_id=samples, **({"group": samples % 2} if "groups" in options else {}))
    return metric


def write(path):
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(path, "x", zipfile.ZIP_LZMA) as archive:
        for name in CASES:
            metric = fed(as_then(name), name, range(3))
            metric.result().save(Path(folder, "result"))
            archive.write(Path(folder, "result"), f"{name}.result")
            metric.persistent(True)
            archive.writestr(f"{name}.checkpoint", safetensors.torch.save(metric.state_dict()))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    write(sys.argv[1])
