"""What a score was taken over: how many frames and cells, and in how many blocks of the bootstrap."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from stfmetrics.core.options import Labels
from stfmetrics.measure.size import AXES

# By statistic, the sums that add up to the weight of what it scored, whatever the forecast. Unlike the coverage they
# heed `sample_weight`, and results of format 1 have them too.
_WEIGHTS = {
    "cell_count": ["count"],
    "contingency": ["hits", "misses", "false_alarms", "correct_negatives"],
    "cumulative_errors": ["cells"],
    "ensemble_distances": ["cells"],
    "errors": ["cells"],
    "extremes": ["cells"],
    "frame_distances": ["frames"],
    "frame_values": ["frames"],
    "gaussian_distance": ["cells"],
    "heavy_area": ["frames"],
    "histogram": ["target"],
    "moments": ["count"],
    "perceptual_values": ["frames"],
    "probability_errors": ["cells"],
    "rain_histogram": ["target"],
    "ranks": ["ranks"],
    "ring_power": ["frames"],
    "scale_similarity": ["frames"],
    "similarity": ["positions"],
    "stated_bins": ["with_event", "without_event"],
    "stated_errors": ["cells"],
    "totals": ["cells"],
    "votes": ["with_event", "without_event"],
}


@dataclass(frozen=True, eq=False)
class Extent:
    """Counts of shape (replicate, lead, group, region, channel), in the order of the score's labels."""

    frames: Tensor
    #: NaN for a state from format 1, which did not keep it.
    cells: Tensor
    broken: Tensor
    #: By statistic.
    weights: Mapping[str, Tensor]

    @classmethod
    def of(
        cls, coverage: Mapping[str, Tensor], others: Mapping[str, Mapping[str, Tensor]], region_order: list[int]
    ) -> "Extent":
        """From the sums of the coverage, and those of other statistics by saved name."""

        def count(values: Tensor) -> Tensor:
            counts = values.reshape(*values.shape[: len(AXES)], -1).sum(-1).transpose(3, 4)
            # The cells of a map count as one region.
            return counts[:, :, :, region_order] if region_order else counts.sum(3, keepdim=True)

        # A map does not count frames.
        frames = count(coverage["frames"]) if "frames" in coverage else 0 * count(coverage["broken"])
        weights = {
            name: torch.stack([count(sums[part]) for part in _WEIGHTS[name]]).sum(0)
            for name, sums in others.items()
            if name in _WEIGHTS
        }
        cells = count(coverage["cells"]) if "cells" in coverage else torch.full_like(frames, math.nan)
        return cls(frames, cells, count(coverage["broken"]), weights)

    def blocks(self, axes: Mapping[str, Labels]) -> Tensor:
        """How many equal blocks the samples are worth, for each value of a score with these axes."""
        frames, *others = (
            counts if "lead" in axes else counts.sum(1, keepdim=True)
            for counts in (self.frames, self.cells, *self.weights.values())
        )
        estimate, tolerance = _effective_count(frames), min(3 * math.sqrt(2 / (len(frames) - 1)), 0.55)
        # Equal blocks, the usual case, can be counted exactly: every total is a multiple of their size.
        most = frames[0] / torch.from_numpy(np.gcd.reduce(frames.round().long().numpy()))
        found = most.where((most / estimate).log() < tolerance, estimate)
        # Gaps and weights leave some blocks with less than their share.
        share = torch.ones_like(found)
        for counts in others:
            share = share.fmin(_effective_count(counts) / estimate)
        found = found * share
        if "lead" in axes:
            found = found.unfold(0, len(found) - len(axes["lead"]) + 1, 1).amin(-1)
        sizes = dict(zip(("lead", "group", "region", "channel"), found.shape, strict=True))
        return found.reshape([sizes.get(axis, 1) for axis in axes])

    def difference(self, other: "Extent", *, same_draws: bool, same_sums: bool) -> str | None:
        """What tells the two apart, if anything does: "samples" or "cells"."""
        rows = slice(min(len(self.frames), len(other.frames)) if same_draws else 1)
        # Two sets of ids all but never agree on what every replicate drew.
        if not torch.equal(self.frames[rows], other.frames[rows]):
            return "samples"
        # A broken forecast takes its cells out of the counts, and its score is NaN already.
        sound = (self.broken[0] + other.broken[0]) == 0
        pairs = [(self.cells[rows, sound], other.cells[rows, sound])]
        if same_sums and sound.all():
            pairs += [
                (self.weights[name][rows], other.weights[name][rows]) for name in {*self.weights} & {*other.weights}
            ]
        return "cells" if any(_differ(*pair) for pair in pairs) else None


def _effective_count(totals: Tensor) -> Tensor:
    """Each block's draw has a variance of 1, so k equal blocks give a total whose variance is total^2 / k."""
    return 1 / (totals[1:] / totals[0] - 1).square().mean(0)


def _differ(first: Tensor, second: Tensor) -> bool:
    is_count = not (first.frac().nan_to_num().any() or second.frac().nan_to_num().any())
    return bool(((first - second).abs() > (1e-12 if is_count else 1e-5) * first).any())
