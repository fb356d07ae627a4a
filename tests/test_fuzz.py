"""Compiled against eager against NumPy, on seeded mixes of options. `make fuzz` runs many more than the default."""

import itertools
import os
from functools import partial

import numpy as np
import pytest
import torch
from scipy.ndimage import uniform_filter

import stfmetrics as stf
from tests.catalogue import assert_same
from tests.oracles import Oracle

MIXES = range(*map(int, os.environ.get("STFMETRICS_FUZZ", "2").split(":")))
# Values, masks, thresholds and batch sizes change within a mix, which takes no new build.
CASES_IN_A_MIX = 10
RANGE = 10


class Mix:
    """The choices that shape compiled code."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)

        def pick(*choices):
            return choices[rng.integers(len(choices))]

        self.threads = pick(1, 1, 2, 3, 5)
        self.grid = pick((24, 48), (37, 29), (64, 64), (128, 128), (97, 131), (40, 288), (200, 333))
        self.leads, self.regions, self.thresholds = pick(1, 3, 4), pick(0, 2, 3), pick(1, 2, 2, 3)
        self.windows = sorted({pick(1, 2, 3, 5, 8, 9, 17, 21) for _ in range(pick(1, 2, 3))})
        self.padding, self.dtype = pick("zeros", "valid"), pick("f4", "f4", "f4", "f8", "f2")
        self.others = [name for name in ("mae", "csi", "ssim", "correlation") if rng.random() < 0.4]
        self.land, self.weights, self.mask, self.sample_weight, self.groups, self.time_last = rng.random(6) < 0.35


def draw_case(mix, rng):
    """The suite's builder, the fields, the keywords of `update`, and the oracle's scores as (lead, region, ...)."""
    shape = (rng.integers(1, 7), mix.leads, *mix.grid)
    target, other = (uniform_filter(rng.normal(size=shape), (1, 1, 5, 5)) for _ in range(2))
    preds, target = ((RANGE * (0.4 + x)).clip(0, RANGE).astype(mix.dtype) for x in (0.7 * target + 0.4 * other, target))
    target[rng.random(shape) < rng.choice([0, 0.0005, 0.02])] = np.nan
    target[..., : rng.integers(9), :8] = np.nan
    seen, weight, options, keywords = ~np.isnan(target), np.ones(shape), {"layout": "BTHW"}, {}
    if mix.land:
        options["land_mask"] = uniform_filter(rng.normal(size=mix.grid), 7) > 0.3
        seen &= ~options["land_mask"]
    if mix.weights:
        options["weights"] = rng.uniform(0.1, 2, mix.grid)
        weight *= options["weights"]
    if mix.mask:
        keywords["mask"] = rng.random(shape) > 0.001
        seen &= keywords["mask"]
    if mix.sample_weight:
        keywords["sample_weight"] = rng.choice([0, 0.5, 3], shape[0]) + (np.arange(shape[0]) == 0)
        weight *= keywords["sample_weight"][:, None, None, None]
    if mix.groups:
        options["groups"], keywords["group"] = 2, np.zeros(shape[0], int)
    # Bands of whole rows, moved up or down, keep their count of pieces.
    rows = (np.arange(mix.grid[0])[:, None] + rng.integers(mix.grid[0])) % mix.grid[0] + np.zeros(mix.grid)
    regions = {f"band {n}": (rows * mix.regions // mix.grid[0] == n) for n in range(mix.regions)}
    options["regions"] = regions or None
    preds[~seen] = rng.choice([0, np.nan, np.inf])
    levels = sorted(rng.choice(np.arange(2, 7, 0.25), mix.thresholds, replace=False))
    # A value within rounding of a threshold is a tie, which is plain to the oracle only if it is equal.
    for field, level in itertools.product((preds, target), levels):
        field[abs(field - level) < 1e-5] = level
    scores = {
        "fss": (
            partial(stf.FSS, thresholds=levels, windows=mix.windows, padding=mix.padding),
            lambda oracle: [[oracle.fss(level, size, mix.padding) for size in mix.windows] for level in levels],
        ),
        "mae": (stf.MAE, Oracle.mae),
        "csi": (partial(stf.CSI, thresholds=levels), lambda oracle: [oracle.csi(level) for level in levels]),
        "ssim": (partial(stf.SSIM, data_range=RANGE, padding=mix.padding), lambda x: x.ssim(RANGE, mix.padding)),
        "correlation": (stf.Correlation, Oracle.correlation),
    }
    keys = ["fss", *mix.others]
    oracles = [Oracle(preds, target, seen, weight * region) for region in regions.values() or [1]]
    with np.errstate(all="ignore"):
        expected = {key: np.moveaxis([scores[key][1](oracle) for oracle in oracles], -1, 0) for key in keys}
    fields = [np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1) if mix.time_last else x for x in (preds, target)]
    return lambda: stf.Suite({key: scores[key][0](**options) for key in keys}), fields, keywords, expected


@pytest.mark.parametrize("seed", MIXES)
def test_compiled_eager_and_numpy_agree(seed, compiled, monkeypatch, request):
    mix, rng = Mix(seed), np.random.default_rng([seed, 1])
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(mix.threads)
    for _ in range(CASES_IN_A_MIX):
        build, fields, keywords, expected = draw_case(mix, rng)
        for mode in "01":
            monkeypatch.setenv("STFMETRICS_COMPILE", mode)
            for key, values in build()(*fields, **keywords).items():
                values = values[:, 0] if mix.groups else values
                assert_same(values.reshape(expected[key].shape), expected[key], 1e-5 if key == "ssim" else 1e-6)
