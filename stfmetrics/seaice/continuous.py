"""Sea-ice scores of the concentration itself. They are the general scores, with the sea-ice checks."""

from typing import Any

from stfmetrics.core import options as check
from stfmetrics.metrics.centroid import CentroidError
from stfmetrics.metrics.errors import MAE, RMSE, MeanPrediction, MeanTarget
from stfmetrics.metrics.ssim import SSIM
from stfmetrics.seaice.checks import PERCENT_WARNING, LandCheckMixin, SicOnlyMetricMixin


class MAEPerForecastDay(MAE, LandCheckMixin):
    """Mean absolute error of the concentration: the mean of abs(p - t). From 0 up; 0 is perfect."""


class RMSEPerForecastDay(RMSE, LandCheckMixin):
    """Root mean squared error of the concentration: the root of the mean of (p - t)^2. From 0 up; 0 is perfect."""


class SpatialMeanGroundTruthPerForecastDay(MeanTarget, LandCheckMixin):
    """Mean true concentration: the mean of t over scored cells. From 0 to 1."""


class SpatialMeanPredictionPerForecastDay(MeanPrediction, LandCheckMixin):
    """Mean forecast concentration: the mean of p over scored cells. From 0 to 1."""


class CentroidErrorPerForecastDay(CentroidError, SicOnlyMetricMixin):
    """Centroid error of the ice: the mean distance between the centres of mass of p and t. From 0 up; 0 is perfect."""


class SSIMPerForecastDay(SSIM, LandCheckMixin):
    """Structural similarity of the concentration: `SSIM` with `padding="zeros"`. From -1 to 1; 1 is perfect.

    Args:
        max_val: The span of the data.
        filter_size: The Gaussian window's odd size, in cells.
        filter_sigma: Its standard deviation, in cells.

    Source: icenet-mp.
    """

    range_option = "max_val"
    range_advice = "Divide percent by 100, set flag values to NaN, or set `max_val` to the span of the data."
    refuses = {
        "data_range": "here it is `max_val`",
        "window_size": "here it is `filter_size`",
        "sigma": "here it is `filter_sigma`",
        "padding": "it always pads with zeros, so use `SSIM`",
    }

    def __init__(
        self,
        *,
        max_val: float = 1.0,
        filter_size: int = 11,
        filter_sigma: float = 1.5,
        k1: float = 0.01,
        k2: float = 0.03,
        **options: Any,
    ) -> None:
        self.refuse(**options)
        super().__init__(
            data_range=check.number(max_val, "max_val", above=0),
            window_size=check.odd(filter_size, "filter_size", least=3),
            sigma=check.number(filter_sigma, "filter_sigma", above=0),
            k1=k1,
            k2=k2,
            padding="zeros",
            **options,
        )

    def forecast_warning(self, problem: str) -> str:
        return PERCENT_WARNING if self.expected_range == 1 else super().forecast_warning(problem)
