"""The bootstrap, and what takes two results."""

import numpy as np
import pytest
import torch
from scipy import stats

import stfmetrics as stf
from stfmetrics.core.bootstrap import replicate_weights
from tests.catalogue import assert_same, drifting_fields, scored

TRIALS, SAMPLES = 600, 400


def test_draws_are_poisson_and_independent():
    draws = replicate_weights(torch.arange(-500, 500), 1000, seed=0)[1:]
    np.testing.assert_allclose(np.bincount(draws.flatten().long())[:6] / 1e6, stats.poisson.pmf(range(6), 1), atol=2e-3)
    for other in (draws.roll(1, 0), draws.roll(1, 1), replicate_weights(torch.arange(-500, 500), 1000, seed=1)[1:]):
        assert abs(np.corrcoef(draws.flatten(), other.flatten())[0, 1]) < 4e-3


def coverage(metric, preds, target, ids, truth):
    """Each lead is one trial."""
    low, high = scored(metric, preds, target, sample_id=ids).result().interval(0.95)
    return ((low <= truth) & (truth <= high)).double().mean()


def test_intervals_cover_a_mean():
    errors = np.random.default_rng(0).normal(0.3, 1, (SAMPLES, TRIALS))
    assert 0.92 <= coverage(stf.Bias(layout="BT", bootstrap=1000), errors, errors * 0, np.arange(SAMPLES), 0.3) <= 0.98


def test_intervals_cover_a_ratio():
    random = np.random.default_rng(1)
    target = random.random((SAMPLES, TRIALS)) < 0.4
    preds = target ^ (random.random(target.shape) < 0.2)
    metric = stf.CSI(thresholds=0.5, layout="BT", bootstrap=1000)
    assert 0.92 <= coverage(metric, preds, target, np.arange(SAMPLES), 0.32 / 0.52) <= 0.98


def test_correlated_samples_need_block_ids():
    random = np.random.default_rng(2)
    errors = random.normal(0, 1, (SAMPLES // 4, TRIALS)).repeat(4, 0) + random.normal(0, 0.3, (SAMPLES, TRIALS))
    blocked, independent = (
        coverage(stf.Bias(layout="BT", bootstrap=1000), errors, errors * 0, np.arange(SAMPLES) // size, 0)
        for size in (4, 1)
    )
    assert independent < 0.8
    assert 0.92 <= blocked <= 0.98


def result_of(preds, target, ids, **options):
    return scored(stf.presets.video(**{"bootstrap": 200} | options), preds, target, sample_id=ids).result()


def test_intervals_do_not_depend_on_the_batching():
    preds, target = drifting_fields(9, 2)
    ids = torch.arange(9) // 2
    shards = [result_of(preds[part], target[part], ids[part]) for part in (slice(3, 9), slice(3))]
    for overall in (False, True):
        whole, merged = (
            r.interval(0.9, overall=overall)["ssim"] for r in (result_of(preds, target, ids), stf.merge(shards))
        )
        assert_same(torch.stack(merged), torch.stack(whole))
        assert (whole[0] < whole[1]).all()


def test_a_paired_difference_is_sharper_than_the_two_intervals():
    preds, target = drifting_fields(20, 2)
    preds += torch.linspace(0, 0.3, 20).view(-1, 1, 1, 1, 1)
    a, b = (result_of(p, target, torch.arange(20)) for p in (preds, 0.98 * preds + 0.02 * target))
    difference, low, high = (part["mae"] for part in stf.compare(a, b))
    assert_same(difference, a.per_lead["mae"] - b.per_lead["mae"])
    assert ((low > 0) & (low < difference) & (difference < high)).all()
    assert (a.interval()["mae"][0] < b.interval()["mae"][1]).all()
    skill = stf.skill(b, a, overall=True)
    assert_same(skill["mae"], 0.02, 1e-4)
    assert "psnr" not in skill


def test_a_single_metric_gives_tensors():
    result = scored(stf.MAE(bootstrap=10), *drifting_fields(9, 2), sample_id=range(9)).result()
    assert [part.tolist() for part in stf.compare(result, result, overall=True)] == [0, 0, 0]
    assert stf.skill(result, result).tolist() == [0, 0]


def test_results_that_do_not_belong_together():
    preds, target = drifting_fields(4, 2)
    result = result_of(preds, target, [0, 1, 2, 3])
    unresampled = result_of(preds, target, None, bootstrap=None)
    for call, cause in [
        (lambda: stf.compare(result, result_of(preds, target, [0, 1, 2, 4])), "different samples"),
        (lambda: stf.compare(result, result_of(preds, target, [0, 1, 2, 3], seed=1)), "`seed` is 0 in one and 1"),
        (lambda: stf.merge([result, result_of(preds, target, [4, 5, 6, 7], protocol="openstl")]), "`protocol`"),
        (lambda: stf.merge([result, result_of(preds[:, :1], target[:, :1], [4, 5, 6, 7])]), "lead count changed"),
        (lambda: stf.merge([result, result]), "twice"),
        (lambda: stf.merge([]), "at least one"),
        (lambda: stf.skill(result, result_of(preds, target, [0, 1, 2, 3], only="mse")), "only one has 'mae'"),
        (lambda: stf.compare(unresampled, unresampled), "bootstrap="),
        (lambda: result.interval(95), "such as 0.95"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()
