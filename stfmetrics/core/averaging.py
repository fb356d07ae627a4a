"""`average="frames"`: a score's formula on each frame's own sums, and then the mean."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from typing import Any

from torch import Tensor

from stfmetrics.measure.frames import Frames
from stfmetrics.measure.statistic import COVERAGE, Measured, Statistic, Sums


class FrameMean(Statistic, name="frame_mean"):
    """The sum of a score over the frames where it is defined. Infinite ones are counted apart."""

    #: The score's statistics, its class, and its own options as text.
    statistics: tuple[Statistic, ...]
    kind: type
    options: str
    #: The formula is put here once its metric is built.
    formula: list[Callable[[Any], Tensor]] = field(default_factory=list, compare=False, repr=False)

    @property
    def sources(self) -> Sequence[Statistic]:
        return (COVERAGE, *self.statistics)

    @property
    def degrees(self) -> Mapping[str, int]:
        return {}

    def measure(self, frames: Frames) -> Measured:
        return {}

    def per_frame(self, sums: Sums) -> Mapping[str, Tensor]:
        # A formula expects an axis of groups.
        own = Sums.together({one: {n: x[:, :, None] for n, x in sums.of(one).fields.items()} for one in self.sources})
        scores, cells = self.formula[0](own[self.statistics[0]])[:, :, 0], sums.of(COVERAGE).cells
        counted = ~scores.isnan() & (cells > 0).view(-1, *cells.shape[1:], *[1] * (scores.ndim - cells.ndim))
        infinite = counted & (scores == math.inf)
        return {
            "total": scores.where(counted & ~infinite, 0),
            "frames": counted.double(),
            "infinite": infinite.double(),
        }

    def mean(self, sums: Sums) -> Tensor:
        own = sums.of(self)
        return (own.total / own.frames).masked_fill(own.infinite > 0, math.inf)
