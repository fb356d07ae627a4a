"""Sea-ice scores of where the ice is: extent, accuracy and the integrated ice-edge error."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from stfmetrics.core import options as check
from stfmetrics.core.cells import allowed_cells, cell_sizes
from stfmetrics.measure.arrays import Constant
from stfmetrics.measure.events import Event
from stfmetrics.measure.frames import Frames, shared
from stfmetrics.measure.regions import Cells
from stfmetrics.measure.statistic import Measured, Shape, Statistic, Sums
from stfmetrics.metrics.probability import members_in_event
from stfmetrics.seaice.checks import SicOnlyMetricMixin

ICE_THRESHOLD = 0.15


@shared
def ice(frames: Frames, threshold: float) -> tuple[Tensor, Tensor]:
    """Where the forecast has ice, and where the truth does."""
    return frames.events(threshold)


class AreaStatistic(Statistic):
    """A statistic that weighs cells by their area. With no `area` it counts them, and the formula scales the count."""

    threshold: float
    area: Constant | None

    def by_area(self, frames: Frames, values: Tensor) -> Tensor:
        """The total of a map, times each cell's area."""
        return frames.total(values if self.area is None else values * frames.constant(self.area))

    def by_length(self, frames: Frames, values: Tensor) -> Tensor:
        """Scale a map by the length of each cell's side."""
        return values if self.area is None else values * frames.constant(self.area).sqrt()

    def check(self, shape: Shape) -> None:
        if self.area is not None:
            Cells(shapes=(("cell_area", self.area.shape),)).check((shape.height, shape.width))


class IceDisagreement(AreaStatistic, name="ice_disagreement"):
    """Where just one field has ice: in all (`wrong`), signed (`net`), and by the size of each frame's net."""

    def measure(self, frames: Frames) -> Measured:
        forecast, observed = ice(frames, self.threshold)
        surplus = forecast - observed
        net = self.by_area(frames, surplus)
        return {
            "wrong": self.by_area(frames, surplus.abs()),
            "net": net,
            "net_size": net.abs(),
            "cells": frames.cells,
            "frames": frames.cells.sign(),
        }


class IceNetAccuracyPerForecastDay(SicOnlyMetricMixin):
    """Binary accuracy: the weighted share of cells where p and t agree on ice. From 0 to 100; 100 is perfect.

    Args:
        threshold: Ice is a concentration above this.

    Source: icenet-mp.
    """

    unit = "%"
    perfect = 100.0
    higher_is_better = True

    def __init__(self, *, threshold: float = ICE_THRESHOLD, **options: Any) -> None:
        super().__init__(IceDisagreement(parse_threshold(threshold), None), **options)

    def score(self, sums: Sums) -> Tensor:
        return 100 * (1 - sums.wrong / sums.cells)


def parse_threshold(threshold: Any) -> float:
    if not 0 <= check.number(threshold, "threshold") < 1:
        raise ValueError(f"`threshold` is a concentration from 0 to below 1, such as 0.15, not {threshold}.")
    return float(threshold)


class BaseIceAreaMetric(SicOnlyMetricMixin):
    """The base of scores in km or km2. Its sums times `self.pixel_size` are lengths, and times its square are areas.

    Args:
        threshold: Ice is a concentration above this.
        pixel_size: The side of every cell, in km.
        cell_area: (H, W) in km2, in place of `pixel_size`. A cell's side is the root of its area.
    """

    perfect = 0.0
    refuses: ClassVar[Mapping[str, str]] = {"weights": "its unit is km or km2, so pass `cell_area=`"}

    def __init__(
        self, *, threshold: float = ICE_THRESHOLD, pixel_size: float = 25.0, cell_area: Any = None, **options: Any
    ) -> None:
        area = None
        self.pixel_size = check.number(pixel_size, "pixel_size", above=0)
        if cell_area is not None:
            if "pixel_size" in self.given_options:
                raise ValueError("Pass `pixel_size` or `cell_area`, not both.")
            allowed = allowed_cells(options.get("land_mask"), options.get("mask"))
            area, self.pixel_size = Constant(cell_sizes(cell_area, "cell_area", allowed)), 1.0
        super().__init__(*self.statistics(parse_threshold(threshold), area), **options)

    def statistics(self, threshold: float, area: Constant | None) -> list[Statistic]:
        return [IceDisagreement(threshold, area)]


class MeanIceAreaMetric(BaseIceAreaMetric):
    """The base of scores that are an area for the mean frame. A subclass writes `summed_area`."""

    unit = "km2"

    def summed_area(self, sums: Sums) -> Tensor:
        raise NotImplementedError

    def score(self, sums: Sums) -> Tensor:
        area = self.summed_area(sums)
        frames = sums.frames if area.ndim == sums.frames.ndim else sums.frames[..., None]
        return self.pixel_size**2 * area / frames


class SeaIceExtentErrorPerForecastDay(MeanIceAreaMetric):
    """Extent error: the forecast's ice extent less the truth's, for the mean frame. Any real number; 0 is perfect."""

    def summed_area(self, sums: Sums) -> Tensor:
        return sums.net


class IntegratedIceEdgeErrorPerForecastDay(MeanIceAreaMetric):
    """Integrated ice-edge error (IIEE): the mean area where p and t disagree on ice. From 0 up; 0 is perfect.

    Source: Goessling et al. 2016.
    """

    why_no_loss, loss_needs_softness = None, True
    higher_is_better = False

    def summed_area(self, sums: Sums) -> Tensor:
        return sums.wrong


class IceEdgeErrorComponents(MeanIceAreaMetric):
    """The parts of IIEE: over O, under U, extent abs(O - U) and misplacement 2 min(O, U). From 0 up; 0 is perfect.

    They are formed for each frame, then averaged.

    Source: Goessling et al. 2016.
    """

    higher_is_better = False
    axes = {"component": ("over", "under", "extent", "misplacement")}

    def summed_area(self, sums: Sums) -> Tensor:
        over, under = (sums.wrong + sums.net) / 2, (sums.wrong - sums.net) / 2
        return torch.stack([over, under, sums.net_size, sums.wrong - sums.net_size], -1)


class AreaError(AreaStatistic, name="area_error"):
    def measure(self, frames: Frames) -> Measured:
        return {"error": self.by_area(frames, frames.error), "frames": frames.cells.sign()}


class SeaIceAreaError(MeanIceAreaMetric):
    """Ice area error: the sum of area x (p - t), for the mean frame. Any real number; 0 is perfect."""

    def statistics(self, threshold: float, area: Constant | None) -> list[Statistic]:
        return [AreaError(0.0, area)]

    def summed_area(self, sums: Sums) -> Tensor:
        return sums.error


class IceProbabilityError(AreaStatistic, name="ice_probability_error"):
    uses_members = True
    least_members = 1

    def measure(self, frames: Frames) -> Measured:
        share = members_in_event(frames, Event(self.threshold)) / frames.for_each_cell(frames.present_members)
        miss = share - frames.event(frames.target, "target", self.threshold)
        return {"squared": self.by_area(frames, miss * miss), "frames": frames.cells.sign()}


class SpatialProbabilityScore(MeanIceAreaMetric):
    """Spatial probability score: the sum of area x (P - [t is ice])^2, for the mean frame. From 0 up; 0 is perfect.

    P is the share of members with ice. For one member it equals IIEE.
    """

    higher_is_better = False
    default_layout = "BMTCHW"

    def statistics(self, threshold: float, area: Constant | None) -> list[Statistic]:
        return [IceProbabilityError(threshold, area)]

    def summed_area(self, sums: Sums) -> Tensor:
        return sums.squared
