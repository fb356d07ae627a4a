"""PyTorch metrics that score spatiotemporal forecasts for each lead time."""

from stfmetrics import enso, presets, rainnet, seaice, weather
from stfmetrics.core.accumulator import AccumulatorMixin
from stfmetrics.core.cells import LandMaskMixin
from stfmetrics.core.metric import BaseDailyMetric
from stfmetrics.core.suite import Suite
from stfmetrics.measure.frames import Frames
from stfmetrics.measure.statistic import Field, Statistic, Sums
from stfmetrics.metrics.centroid import CentroidError
from stfmetrics.metrics.contingency import CSI, ETS, FAR, HSS, POD, POFD, SEDI, FrequencyBias, PeirceSkillScore
from stfmetrics.metrics.correlation import AnomalyCorrelation, Correlation
from stfmetrics.metrics.crps import CRPS
from stfmetrics.metrics.distribution import QuantileError, Wasserstein
from stfmetrics.metrics.energy import EnergyScore
from stfmetrics.metrics.ensemble import RankHistogram, SpreadSkillRatio
from stfmetrics.metrics.errors import MAE, MSE, PSNR, RMSE, Bias, MeanPrediction, MeanTarget
from stfmetrics.metrics.frame_score import FrameScore
from stfmetrics.metrics.fss import FSS
from stfmetrics.metrics.latitude import latitude_weights
from stfmetrics.metrics.lpips import LPIPS
from stfmetrics.metrics.multiscale import MultiScaleSSIM
from stfmetrics.metrics.probability import RPS, BrierScore
from stfmetrics.metrics.reliability import EconomicValue, Reliability, ROCArea
from stfmetrics.metrics.spectrum import LogSpectralDistance, PowerSpectrum
from stfmetrics.metrics.ssim import SSIM
from stfmetrics.metrics.threshold_means import MeanCSI
from stfmetrics.report import plot, scorecard, table
from stfmetrics.results.combine import compare, merge, skill
from stfmetrics.results.result import Result, load
from stfmetrics.scoring import score
from stfmetrics.seaice.checks import SicOnlyMetricMixin

__version__ = "0.3.0"

__all__ = [
    "CRPS",
    "CSI",
    "ETS",
    "FAR",
    "FSS",
    "HSS",
    "LPIPS",
    "MAE",
    "MSE",
    "POD",
    "POFD",
    "PSNR",
    "RMSE",
    "RPS",
    "SEDI",
    "SSIM",
    "AccumulatorMixin",
    "AnomalyCorrelation",
    "BaseDailyMetric",
    "Bias",
    "BrierScore",
    "CentroidError",
    "Correlation",
    "EconomicValue",
    "EnergyScore",
    "Field",
    "FrameScore",
    "Frames",
    "FrequencyBias",
    "LandMaskMixin",
    "LogSpectralDistance",
    "MeanCSI",
    "MeanPrediction",
    "MeanTarget",
    "MultiScaleSSIM",
    "PeirceSkillScore",
    "PowerSpectrum",
    "QuantileError",
    "ROCArea",
    "RankHistogram",
    "Reliability",
    "Result",
    "SicOnlyMetricMixin",
    "SpreadSkillRatio",
    "Statistic",
    "Suite",
    "Sums",
    "Wasserstein",
    "compare",
    "enso",
    "latitude_weights",
    "load",
    "merge",
    "plot",
    "presets",
    "rainnet",
    "score",
    "scorecard",
    "seaice",
    "skill",
    "table",
    "weather",
]
