"""Scores of the distribution of values, from streamed histograms."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from stfmetrics.core import options as check
from stfmetrics.core.metric import BaseDailyMetric
from stfmetrics.measure.arrays import Constant, as_tensor, numbers_on
from stfmetrics.measure.bins import bin_finder
from stfmetrics.measure.frames import Frames
from stfmetrics.measure.statistic import Measured, Statistic, Sums


class CellCount(Statistic, name="cell_count"):
    """How many cells were scored, whatever their weights."""

    weighted = False

    def measure(self, frames: Frames) -> Measured:
        return {"count": frames.cells if frames.weights is None else frames.count_of(frames.scored_map)}


class Histogram(Statistic, name="histogram"):
    """Both fields' histograms. The first bin is below the edges, and the last is above them."""

    edges: Constant
    is_histogram = True

    @cached_property
    def span_of_edges(self) -> list[float]:
        return self.edges.values.numpy()[[0, -1]].tolist()

    def counts(self, frames: Frames, values: Tensor) -> Tensor:
        frames.note_landmarks(*self.span_of_edges)
        return frames.binned(bin_finder(self.edges, values.dtype)(values), self.edges.shape[0] + 1)

    def measure(self, frames: Frames) -> Measured:
        return {"preds": self.counts(frames, frames.preds), "target": self.counts(frames, frames.target)}

    def quantiles(self, sums: Sums, field: str, levels: tuple[float, ...], below: float = -torch.inf) -> Tensor:
        """As `numpy.quantile` does: between the two nearest ranks. A rank beyond the edges is `below` or infinite."""
        histogram, count = sums.of(self).fields[field], sums.of(CellCount()).count[..., None]
        # Weights count only relative to each other, so the ranks are those of the cells.
        running = histogram.cumsum(-1)
        running = (running * (count / running[..., -1:])).nan_to_num(0.0)
        position = (count - 1) * numbers_on(levels, count.device)
        rank = position.floor()
        lower, upper = self._at_rank(running, rank, below), self._at_rank(running, position.ceil(), below)
        values = (lower + (position - rank) * (upper - lower)).where((lower + upper).isfinite(), lower + upper)
        return values.masked_fill(count == 0, torch.nan)

    def _at_rank(self, running: Tensor, rank: Tensor, below: float) -> Tensor:
        """The value of that rank, with each bin's cells spread evenly over it."""
        edges = self.edges.on(running.device, torch.float64)
        found = torch.searchsorted(running.contiguous(), (rank + 0.5).contiguous())
        inside = found.clamp(1, len(edges) - 1)
        before, after = running.gather(-1, inside - 1), running.gather(-1, inside)
        values = torch.lerp(edges[inside - 1], edges[inside], (rank + 0.5 - before) / (after - before))
        return values.masked_fill(found < inside, below).masked_fill(found > inside, torch.inf)


class _HistogramMetric(BaseDailyMetric):
    unit = "{data}"
    perfect = 0.0
    default_members = "each"

    def __init__(self, *, bins: Any = None, **options: Any) -> None:
        edges = as_tensor([] if bins is None else bins, "bins").double()
        if edges.ndim != 1 or len(edges) < 2 or not edges.isfinite().all() or not (edges.diff() > 0).all():
            raise ValueError(
                "`bins` must be the rising, finite edges of the bins, such as `np.linspace(200, 330, 1301)`."
            )
        self.histogram = Histogram(Constant(edges))
        super().__init__(self.histogram, CellCount(), **options)

    def beyond_the_edges(self, sums: Sums, field: str) -> ValueError:
        counts, edges = sums.fields[field], self.histogram.edges.values
        share = float((counts[..., 0].sum() + counts[..., -1].sum()) / counts.sum())
        return ValueError(
            f"{100 * share:.3g}% of `{field}` lies beyond the edges {edges[0]:g} to {edges[-1]:g}, "
            "and those values decide the score. Widen `bins`."
        )


class QuantileError(_HistogramMetric):
    """Quantile error: Q(p) - Q(t), for quantiles Q over all scored cells and samples. Any real number; 0 is perfect.

    Each quantile is good to the width of its bin.

    Args:
        quantiles: From 0 to 1. A list adds an axis.
        bins: The rising edges of the histogram. A quantile beyond them is an error at `compute()`.
    """

    def __init__(self, *, quantiles: Any = None, bins: Any = None, **options: Any) -> None:
        self.levels, labels = check.one_or_many(quantiles, "quantiles", check.share)
        super().__init__(bins=bins, **options)
        self.axes = {"quantile": labels}

    def score(self, sums: Sums) -> Tensor:
        error = self.histogram.quantiles(sums, "preds", self.levels) - self.histogram.quantiles(
            sums, "target", self.levels
        )
        return error.where(error.isfinite(), torch.nan)

    def review(self, sums: Sums) -> Iterator[str]:
        for field in ("target", "preds"):
            if self.histogram.quantiles(sums, field, self.levels).isinf().any():
                raise self.beyond_the_edges(sums, field)
        yield from super().review(sums)


class Wasserstein(_HistogramMetric):
    """Wasserstein distance: the integral of abs(Fp - Ft), for distribution functions F. From 0 up; 0 is perfect.

    Args:
        bins: The rising edges of the histogram. Any value beyond them is an error at `compute()`.
    """

    higher_is_better = False

    def score(self, sums: Sums) -> Tensor:
        gap = (sums.preds - sums.target).cumsum(-1) / sums.target.sum(-1, keepdim=True)
        left, right = gap[..., :-2], gap[..., 1:-1]
        heights = left.abs() + right.abs()
        # Where the two functions cross inside a bin, the area is two triangles.
        areas = ((left * left + right * right) / heights).where(left * right < 0, heights) / 2
        distance = (areas * self.histogram.edges.on(gap.device, gap.dtype).diff()).sum(-1)
        both = sums.preds + sums.target
        return distance.masked_fill(both[..., 0] + both[..., -1] > 0, torch.nan)

    def review(self, sums: Sums) -> Iterator[str]:
        for field in ("target", "preds"):
            if sums.fields[field][..., [0, -1]].any():
                raise self.beyond_the_edges(sums, field)
        yield from super().review(sums)
