"""The distance between the forecast ice edge and the true one."""

import torch
from torch import Tensor

from stfmetrics.measure.arrays import Constant
from stfmetrics.measure.frames import Frames
from stfmetrics.measure.nearest import nearest_distances
from stfmetrics.measure.statistic import Measured, Statistic, Sums
from stfmetrics.seaice.area import AreaStatistic, BaseIceAreaMetric
from stfmetrics.seaice.edge import edges


class EdgeDistances(AreaStatistic, name="edge_distances"):
    """The three kinds of distance, for each frame that has both edges."""

    needs_grid = True

    def measure(self, frames: Frames) -> Measured:
        both = edges(frames, self.threshold)
        distances = [self.by_length(frames, values) for values in nearest_distances(*both)]
        cells = [frames.total(edge) for edge in both]
        forecast, observed = (frames.total(values) / count for values, count in zip(distances, cells, strict=True))
        farthest = frames.largest(torch.maximum(*distances))
        kinds = torch.stack([(forecast + observed) / 2, torch.maximum(forecast, observed), farthest], -1)
        has_both = (cells[0] > 0) & (cells[1] > 0)
        return {"distances": kinds.where(has_both[..., None], 0), "frames": has_both.double()}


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
