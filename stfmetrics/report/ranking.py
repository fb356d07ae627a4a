"""Which model is the best, and how each stands against a baseline."""

import math
from dataclasses import replace

import numpy as np
import torch
import xarray as xr

from stfmetrics.report.estimates import Estimate
from stfmetrics.report.labels import LEVEL, number_text
from stfmetrics.results.intervals import bootstrap_interval

# Scores agree to this share of their size however the work is cut, so a smaller difference is rounding.
_ROUNDING = 1e-6


@np.errstate(invalid="ignore")
def best(estimate: Estimate, decimals: int | None = None) -> np.ndarray:
    """True for each model that the paired interval cannot tell from the best. With none, for the best as printed."""
    values = estimate.data["value"].values
    if len(values) < 2 or not estimate.is_ranked:
        return np.zeros(values.shape, bool)
    printed = [float(number_text(x, decimals).replace(",", "").replace("n/a", "nan")) for x in values.flat]
    rounded = _loss(estimate, np.reshape(printed, values.shape))
    as_printed = np.isclose(rounded, np.fmin.reduce(rounded), rtol=1e-12, atol=0)
    loss = _loss(estimate, values)
    winner = np.argsort(loss, axis=0)[:1]
    low, _ = _paired_interval(estimate, winner, of_loss=True)
    is_tied = (low <= 0) | _is_rounding(estimate, loss - np.take_along_axis(loss, winner, 0))
    return np.where(np.isnan(low), as_printed, is_tied) & ~np.isnan(values)


@np.errstate(invalid="ignore", divide="ignore")
def against(estimate: Estimate, baseline: str) -> Estimate:
    """Each other model less the baseline, with the paired interval.

    It also has `gain`, the percentage of the baseline's distance from perfect that is made up; `sign`, which is 1
    for better, -1 for worse and 0 for too close to call; and `tested`, which is True where an interval gave the sign.
    """
    position, values = estimate.models.index(baseline), estimate.data["value"].values
    reference = np.full((1, *values.shape[1:]), position)
    low, high = _paired_interval(estimate, reference, of_loss=False)
    found = {"value": values - values[position], "low": low, "high": high, "present": estimate.data["present"].values}
    if estimate.is_ranked and not estimate.cells:
        loss = _loss(estimate, values)
        saved = np.where(values == values[position], 0, loss[position] - loss)
        if estimate.better != "lower":
            low, high = (-high, -low) if estimate.better else _paired_interval(estimate, reference, of_loss=True)
        # With no finite perfect value, as for PSNR, the gain is the relative change.
        perfect = estimate.perfect if estimate.perfect is not None and math.isfinite(estimate.perfect) else 0
        is_same, tested = _is_rounding(estimate, saved), ~np.isnan(low + high + saved)
        sign = np.where(tested, (high < 0).astype(int) - (low > 0), np.sign(saved))
        gain = 100 * saved / np.abs(values[position] - perfect)
        found |= {"gain": np.where(is_same, 0, gain), "sign": np.where(is_same, 0, sign), "tested": tested}
    dims = estimate.data["value"].dims
    data = xr.Dataset({name: (dims, array) for name, array in found.items()}, estimate.data.coords)
    return replace(estimate, data=data.drop_isel(model=[position]), better="", perfect=0.0)


def _loss(estimate: Estimate, values: np.ndarray) -> np.ndarray:
    """Values on a scale where lower is better."""
    if estimate.centre is not None:
        return np.abs(values - estimate.centre)
    return -values if estimate.better == "higher" else values


def _is_rounding(estimate: Estimate, difference: np.ndarray) -> np.ndarray:
    # A bias near 0 is a small sum of large terms, whose size shows in its bounds.
    sizes = np.abs([estimate.data[name].values for name in ("value", "low", "high")])
    return np.abs(difference) <= _ROUNDING * np.nan_to_num(sizes, posinf=0).max(0)


def _paired_interval(estimate: Estimate, reference: np.ndarray, *, of_loss: bool) -> tuple[np.ndarray, np.ndarray]:
    """The bounds of each model less the one that `reference` names at each place. NaN with no common draws."""
    low, high = np.full((2, *estimate.data["value"].shape), math.nan)
    if "replicates" in estimate.data and low.size:
        replicates, blocks = (estimate.data[name].values for name in ("replicates", "blocks"))
        replicates = _loss(estimate, replicates) if of_loss else replicates
        if is_one := (reference == reference.flat[0]).all():
            theirs = replicates[reference.flat[0]]
        else:
            theirs = np.take_along_axis(replicates, reference[None], 0)[0]
        blocks = np.minimum(blocks, np.take_along_axis(blocks, reference, 0))
        for model, ours in enumerate(replicates):
            if is_one and model == reference.flat[0]:
                low[model] = high[model] = 0
            else:
                low[model], high[model] = bootstrap_interval(
                    torch.as_tensor(ours - theirs, device="cpu"), torch.as_tensor(blocks[model], device="cpu"), LEVEL
                )
    return low, high
