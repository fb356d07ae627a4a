"""A score of one batch as a number to train on."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from stfmetrics.core import options as check
from stfmetrics.engine.update import StatisticSet, add_for_loss
from stfmetrics.measure.statistic import COVERAGE

if TYPE_CHECKING:
    from stfmetrics.core.metric import BaseDailyMetric

NO_GRADIENT = (
    "it has no useful gradient. Train on an error, SSIM, a correlation, CRPS, the energy score, the spectral "
    "distance or, with `softness`, on CSI, FSS or IIEE"
)


def parse_softness(metric: "BaseDailyMetric", softness: Any) -> float | None:
    if softness is not None and not metric.loss_needs_softness:
        raise ValueError(f"{type(metric).__name__} does not take `softness`: only the losses of CSI, FSS and IIEE do.")
    return None if softness is None else check.number(softness, "softness", above=0)


def statistics_of_loss(metric: "BaseDailyMetric") -> StatisticSet:
    """A loss pools over groups, and draws no replicates."""
    return StatisticSet(replace(metric.setup, groups=None, bootstrap=0), metric.statistic_set.keys)


def batch_loss(
    metric: "BaseDailyMetric", preds: Any, target: Any, softness: Any, keywords: Mapping[str, Any]
) -> Tensor:
    name = type(metric).__name__
    if reason := "a map is not one number, so leave out `per_cell`" if metric.setup.per_cell else metric.why_no_loss:
        raise ValueError(f"{name} is not a loss: {reason}.")
    width = parse_softness(metric, softness) or metric.softness
    if metric.loss_needs_softness and width is None:
        raise ValueError(
            f"{name} counts events, and a step has no gradient. Pass `softness=`, the width of the sigmoid that "
            "replaces the step, in the data's unit: a tenth of the threshold is a fair start."
        )
    state, own = metric.tallies.fresh(), {key: x for key, x in keywords.items() if key not in ("group", "sample_id")}
    add_for_loss(metric.loss_statistics, state, preds, target, own, width)
    if state.device is None:
        raise ValueError("The batch is empty, so it has no loss.")
    sums = metric.sums_of(state)
    scores, perfect = metric.without_leads(metric.formula, sums), metric.perfect or 0.0
    if metric.higher_is_better is None:
        misses = (scores - perfect).abs()
    else:
        misses = perfect - scores if metric.higher_is_better else scores - perfect
    is_defined = ~misses.isnan()
    loss = misses.where(is_defined, 0).sum() / is_defined.sum().clamp(min=1)
    # A forecast that has diverged must not look like a good one.
    loss = loss.masked_fill(sums.of(COVERAGE).broken.sum() > 0, math.nan)
    if not isinstance(preds, Tensor):
        return loss.float()
    loss = loss if preds.dtype == torch.float64 else loss.float()
    return loss.to(preds.device) if preds.is_mps else loss
