"""Sea-ice scores of the ice edge: a scored ice cell beside a scored cell of water."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from stfmetrics.core import options as check
from stfmetrics.measure.arrays import Constant
from stfmetrics.measure.frames import Frames, shared
from stfmetrics.measure.statistic import Measured, Shape, Statistic, Sums, ratio, stacked
from stfmetrics.measure.windows import borders, require_window_fits, side_neighbours, window_counts
from stfmetrics.seaice.area import (
    ICE_THRESHOLD,
    AreaStatistic,
    BaseIceAreaMetric,
    IceDisagreement,
    ice,
    parse_threshold,
)
from stfmetrics.seaice.checks import SicOnlyMetricMixin

_USEFUL_FSS = 0.5


@shared
def edges(frames: Frames, threshold: float) -> tuple[Tensor, Tensor]:
    """The forecast's edge cells, and the truth's."""
    return borders(*ice(frames, threshold), frames.scored_map)


class EdgeLength(AreaStatistic, name="edge_length"):
    """The length of both edges together."""

    melsom: bool
    needs_grid = True

    def measure(self, frames: Frames) -> Measured:
        forecast, observed = map(self._lengths, edges(frames, self.threshold))
        return {"length": frames.total(self.by_length(frames, forecast + observed))}

    def _lengths(self, edge: Tensor) -> Tensor:
        if not self.melsom:
            return edge
        # Each of the two ends of a cell that has no edge cell beside it leaves along a diagonal.
        diagonal_ends = (2 - side_neighbours(edge)).relu()
        return edge * (1 + (math.sqrt(2) - 1) / 2 * diagonal_ends)


class DistanceAveragedIceEdgeErrorPerForecastDay(BaseIceAreaMetric):
    """Distance-averaged ice-edge error: 2 IIEE / (the length of both edges), pooled. From 0 up; 0 is perfect.

    It is NaN with no edge.

    Args:
        edge_length: "cells" counts edge cells, which overstates a diagonal displacement by 42%.
            "melsom" makes diagonal steps longer.

    Source: icenet-mp.
    """

    unit = "km"
    higher_is_better = False

    def __init__(self, *, edge_length: str = "cells", **options: Any) -> None:
        self._melsom = check.choice(edge_length, "edge_length", ["cells", "melsom"]) == "melsom"
        super().__init__(**options)

    def statistics(self, threshold: float, area: Constant | None) -> list[Statistic]:
        self._length = EdgeLength(threshold, area, self._melsom)
        return [IceDisagreement(threshold, area), self._length]

    def score(self, sums: Sums) -> Tensor:
        return 2 * self.pixel_size * ratio(sums.wrong, sums.of(self._length).length)


class EdgeFractions(Statistic, name="edge_fractions"):
    """How the shares of edge cells differ between the two fields, in windows centred on every cell, land included."""

    threshold: float
    sizes: tuple[int, ...]
    needs_grid = True

    def measure(self, frames: Frames) -> Measured:
        counts, rows = window_counts(*edges(frames, self.threshold), self.sizes, padded=True), []
        for size, (f, o) in zip(self.sizes, counts, strict=True):
            gap, both = f - o, f + o
            error = frames.total_everywhere(gap * gap) / size**4
            of_edges = (error + frames.total_everywhere(both * both) / size**4) / 2
            of_the_rest = of_edges + 2 * (frames.weight_everywhere - frames.total_everywhere(both) / size**2)
            rows.append((error, torch.minimum(of_edges, of_the_rest)))
        return stacked(("error", "reference"), rows)

    def check(self, shape: Shape) -> None:
        require_window_fits(max(self.sizes), shape, "neighbourhood_size", padded=True)


class FractionalSkillScorePerForecastDay(SicOnlyMetricMixin):
    """Ice-edge fractions skill score: 1 - sum (f - o)^2 / sum R, pooled. Up to 1; 1 is perfect.

    f and o are the shares of forecast and true edge cells in the window around each cell. For each frame, R is the
    smaller of sum (f^2 + o^2) and sum ((1 - f)^2 + (1 - o)^2). It is NaN with no edge.

    Args:
        threshold: Ice is a concentration above this.
        neighbourhood_size: The window's odd size in cells. A list adds an axis.

    Source: Roberts and Lean 2008; Melsom et al. 2019.
    """

    perfect = 1.0
    higher_is_better = True
    refuses: ClassVar[Mapping[str, str]] = {
        "weights": "its windows are centred on land too, where cells have no weight"
    }

    def __init__(self, *, threshold: float = ICE_THRESHOLD, neighbourhood_size: Any = 1, **options: Any) -> None:
        self.sizes, labels = check.one_or_many(neighbourhood_size, "neighbourhood_size", check.odd)
        super().__init__(EdgeFractions(parse_threshold(threshold), self.sizes), **options)
        self.axes = {"window": labels}

    def score(self, sums: Sums) -> Tensor:
        return 1 - ratio(sums.error, sums.reference)

    def effective_resolution(self) -> Tensor:
        """For each lead, the size in cells at which the score first reaches 0.5, linearly interpolated. It syncs.

        It is the smallest size if that one reaches 0.5 already, and NaN if none does.
        """
        if len(self.sizes) < 2:
            raise ValueError(
                "`effective_resolution` needs a curve. Pass a list such as `neighbourhood_size=[1, 3, 5, 9]`."
            )
        curve = self.compute()
        sizes, order = curve.new_tensor(self.sizes).sort()
        curve = curve[..., order]
        reached = curve >= _USEFUL_FSS
        after = reached.byte().argmax(-1, keepdim=True)
        before = (after - 1).clamp(min=0)
        low, high = curve.gather(-1, before), curve.gather(-1, after)
        part = ((_USEFUL_FSS - low) / (high - low)).where(after > 0, 0)
        return torch.lerp(sizes[before], sizes[after], part).squeeze(-1).where(reached.any(-1), torch.nan)
