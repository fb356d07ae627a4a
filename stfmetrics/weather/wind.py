"""The error of a wind, from its two components."""

from collections.abc import Mapping
from typing import Any, ClassVar

from torch import Tensor

from stfmetrics.core import options as check
from stfmetrics.core.channels import position
from stfmetrics.core.metric import BaseDailyMetric
from stfmetrics.core.options import Labels
from stfmetrics.core.state import Tallies
from stfmetrics.measure.frames import Frames
from stfmetrics.measure.statistic import Measured, Statistic, Sums


class WindErrors(Statistic, name="wind_errors"):
    """The sum of the squared length of the error."""

    def measure(self, frames: Frames) -> Measured:
        u, v = frames.error, frames.partner_error
        return {"squared": frames.total_everywhere(u * u + v * v), "cells": frames.cells}


class WindVectorRMSE(BaseDailyMetric):
    """Wind vector RMSE: the root of the pooled mean of (pu - tu)^2 + (pv - tv)^2. From 0 up; 0 is perfect.

    A cell counts where both components are observed.

    Args:
        wind: The channels of the two components, by name or position, such as `("u10", "v10")`. A dict of name to
            pair keeps the channel axis, labelled by those names.

    Source: WeatherBench 2.
    """

    why_no_loss = None
    unit = "{data}"
    perfect = 0.0
    higher_is_better = False
    refuses: ClassVar[Mapping[str, str]] = {"select": "`wind` names its channels"}

    def __init__(self, *, wind: Any = None, **options: Any) -> None:
        self.refuse(select=options.pop("select", None))
        wind, channels = check.plain(wind), check.labels(options.get("channels"), "channels")
        self.names = check.labels(list(wind), "wind") if isinstance(wind, Mapping) else None
        pairs = list(wind.values()) if self.names else [wind]
        if not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
            raise ValueError(f"`wind` must be two channels such as ('u10', 'v10'), or a dict of pairs, not {wind!r}.")
        places = [[position(channel, "wind", channels) for channel in pair] for pair in pairs]
        if any(u == v for u, v in places):
            raise ValueError(f"`wind` has one channel twice in {wind!r}. Give the eastward one and the northward one.")
        self.partners = tuple(v for _, v in places)
        first = [u if channels is None else channels[u] for u, _ in places]
        super().__init__(WindErrors(), select=first if self.names else first[0], **options)

    def labels(self, tallies: Tallies) -> dict[str, Labels]:
        return super().labels(tallies) | ({"channel": self.names} if self.names else {})

    def score(self, sums: Sums) -> Tensor:
        return (sums.squared / sums.cells).sqrt()
