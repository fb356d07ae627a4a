"""The distance between the forecast ice edge and the true one."""

import torch
from torch import Tensor

from stfmetrics.measure.arrays import Constant
from stfmetrics.measure.frames import Frames
from stfmetrics.measure.statistic import Measured, Shape, Statistic, Sums
from stfmetrics.seaice.area import AreaStatistic, BaseIceAreaMetric
from stfmetrics.seaice.edge import edges


def _distances(edge: Tensor, other: Tensor) -> Tensor:
    """At each cell of `edge`, the distance to the nearest cell of `other`."""
    from kornia.contrib import distance_transform

    # The transform's work grows with the cube of the side, so it gets only the box that holds the edges.
    rows, columns = ((edge.amax((0, axis)) + other.amax((0, axis))).nonzero() for axis in (2, 1))
    if not len(rows):
        return edge
    box = (slice(None), slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1))
    inside = distance_transform(other[box][:, None])[:, 0]
    distances = edge.clone()
    distances[box] *= inside
    return distances


class EdgeDistances(AreaStatistic, name="edge_distances"):
    """The three kinds of distance, for each frame that has both edges."""

    compilable = False

    def measure(self, frames: Frames) -> Measured:
        both = frames.shared(edges, self.threshold)
        masks = frames.region_masks
        means, farthest, counted = [], [], []
        for edge, other in (both, both[::-1]):
            distances = self.by_length(frames, _distances(edge, other))
            cells = frames.total(edge, zeroed=True)
            means.append(frames.total(distances, zeroed=True) / cells)
            by_region = [distances] if masks is None else (distances * mask for mask in masks)
            farthest.append(torch.stack([inside.amax((-2, -1)) for inside in by_region], 1).double())
            counted.append(cells > 0)
            del distances, by_region
        # With no edge to measure to, the transform gives zeros, which would look perfect.
        has_both = counted[0] & counted[1]
        kinds = torch.stack([(means[0] + means[1]) / 2, torch.maximum(*means), torch.maximum(*farthest)], -1)
        return {"distances": kinds.where(has_both[..., None], 0), "frames": has_both.double()}

    def maps(self, shape: Shape) -> int:
        return 16


class IceEdgeDistance(BaseIceAreaMetric):
    """Ice-edge distance: how far each edge's cells lie from the other edge. From 0 up; 0 is perfect.

    With do from each true edge cell to the nearest forecast one, and df the reverse, the axis `kind` has
    `average` (mean do + mean df) / 2, `modified_hausdorff` max(mean do, mean df), and `hausdorff`, the maximum of all.
    They are averaged over the frames that have both edges. With `cell_area`, a distance in cells is scaled by the
    side of the cell that it starts from. Its `update` may wait for the device.
    """

    unit = "km"
    higher_is_better = False
    axes = {"kind": ("average", "modified_hausdorff", "hausdorff")}

    def statistics(self, threshold: float, area: Constant | None) -> list[Statistic]:
        return [EdgeDistances(threshold, area)]

    def score(self, sums: Sums) -> Tensor:
        return self.pixel_size * sums.distances / sums.frames[..., None]
