"""How far a forecast strays from the climate."""

from typing import Any

from torch import Tensor

from stfmetrics.measure.statistic import Sums
from stfmetrics.metrics.correlation import AnomalyMetric, AnomalySize


class Activity(AnomalyMetric):
    """Activity: the root of the pooled mean of (p - climatology)^2. From 0 up.

    It falls with the lead where a model blurs towards the climate.

    Args:
        climatology: As for `AnomalyCorrelation`.

    Source: WeatherBench-X.
    """

    unit = "{data}"

    def __init__(self, *, climatology: Any = None, **options: Any) -> None:
        super().__init__(AnomalySize, climatology=climatology, **options)

    def score(self, sums: Sums) -> Tensor:
        return (sums.pp / sums.cells).sqrt()
