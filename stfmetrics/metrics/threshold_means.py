"""Event scores averaged over their thresholds, as SEVIR's tables print them."""

from typing import Any

import torch
from torch import Tensor

from stfmetrics.core import options as check
from stfmetrics.metrics.contingency import CSI, HSS, ContingencyMetric, Table
from stfmetrics.metrics.scale import BYTE_RANGE

SEVIR_THRESHOLDS = (16, 74, 133, 160, 181, 219)


def sevir_thresholds(data_range: float) -> list[float]:
    return [level * data_range / BYTE_RANGE for level in SEVIR_THRESHOLDS]


class ThresholdMeanMetric(ContingencyMetric):
    """Put before a contingency score, it takes the mean over the thresholds, where an undefined score counts as 0."""

    def __init__(
        self, *, data_range: float = BYTE_RANGE, thresholds: Any = None, over_leads: str = "pool", **options: Any
    ) -> None:
        span = check.number(data_range, "data_range", above=0)
        super().__init__(
            thresholds=sevir_thresholds(span) if thresholds is None else thresholds, expected_range=span, **options
        )
        self.axes, self.over_leads = {}, check.choice(over_leads, "over_leads", ["pool", "mean"])

    def score(self, table: Table) -> Tensor:
        return super().score(table).nan_to_num(0.0).mean(-1).masked_fill(table.total[..., 0] == 0, torch.nan)


class MeanCSI(ThresholdMeanMetric, CSI):
    """CSI-M: the mean CSI over SEVIR's six thresholds, where one with no event counts as 0. From 0 to 1; 1 is perfect.

    By default its overall value pools the counts over leads, and is not the mean of the curve.

    Args:
        data_range: 255 for bytes, or 1.0 for bytes / 255. The thresholds are scaled, not the data.
        thresholds: Others, in the data's own units.
        over_leads: For the overall value, "pool" the counts, or take the "mean" of the curve.

    Source: Earthformer.
    """


class MeanHSS(ThresholdMeanMetric, HSS):
    """The same mean of HSS, with the options of `MeanCSI`."""
