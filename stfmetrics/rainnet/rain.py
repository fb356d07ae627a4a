"""The options that RainNet's scores share."""

from collections.abc import Mapping
from typing import Any, ClassVar

from torch import Tensor

from stfmetrics.core import options as check
from stfmetrics.core.metric import BaseDailyMetric
from stfmetrics.measure.frames import Frames
from stfmetrics.measure.statistic import Shape, Statistic, Sums, require_one_channel

REFUSES_WEIGHTS = {"weights": "it measures in km, on cells of one `pixel_size`"}


def rain(frames: Frames) -> tuple[Tensor, Tensor]:
    """Both fields, with negative rates as 0."""
    return frames.preds.relu(), frames.target.relu()


class RainStatistic(Statistic):
    def check(self, shape: Shape) -> None:
        require_one_channel(shape, "rain rate in mm/h")


class RainMetric(BaseDailyMetric):
    """The base of RainNet's scores, for one channel of rain rate in mm/h. Negative rates count as 0.

    Args:
        pixel_size: The side of a cell, in km.
        step_hours: The time from one lead to the next.
        heavy_threshold: Heavy rain is a rate of at least this, in mm/h.
        quantile: The quantile that MPPE takes for the peak.
        system: A frame's centre is that of "all" its heavy rain, or of the "largest" 8-connected region of it.
            With "largest", `update` waits for the device.
    """

    perfect = 0.0
    higher_is_better = False
    refuses: ClassVar[Mapping[str, str]] = REFUSES_WEIGHTS

    def __init__(
        self,
        *,
        pixel_size: float = 4.0,
        step_hours: float = 1.0,
        heavy_threshold: float = 56 / 24,
        quantile: float = 0.999,
        system: str = "all",
        **options: Any,
    ) -> None:
        self.pixel_size = check.number(pixel_size, "pixel_size", above=0)
        self.step_hours = check.number(step_hours, "step_hours", above=0)
        self.heavy_threshold = check.number(heavy_threshold, "heavy_threshold", above=0)
        self.quantile = check.share(quantile, "quantile")
        self.largest = check.choice(system, "system", ["all", "largest"]) == "largest"
        super().__init__(*self.statistics(), **options)

    def statistics(self) -> list[Statistic]:
        raise NotImplementedError

    def amo(self, sums: Sums) -> Tensor:
        """The observed size of the quantity behind the score, by which PEM or PDEM divides it."""
        raise NotImplementedError

    def details(self, sums: Sums) -> Mapping[str, Tensor]:
        return {"amo": self.amo(sums)}
