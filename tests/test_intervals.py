"""The bootstrap, and what takes two results."""

import warnings

import numpy as np
import pytest
import torch
from scipy import stats

import stfmetrics as stf
from stfmetrics.engine.draws import replicate_weights
from stfmetrics.results.intervals import _student_quantile
from tests.catalogue import CASES, assert_same, drifting_fields, halves, scored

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


def trials(blocks, replicates=400, **keywords):
    """Two equal models, with a trial at each lead."""
    errors = np.random.default_rng(blocks).normal(5, 1, (2, blocks, 2000))
    ids = np.arange(blocks)
    return [
        scored(stf.MAE(layout="BT", bootstrap=replicates), x, 0 * x, sample_id=ids, **keywords).result() for x in errors
    ]


@pytest.mark.parametrize(("blocks", "replicates"), [(5, 400), (7, 200), (12, 400), (30, 400), (30, 20)])
def test_an_interval_keeps_its_level_with_few_blocks_or_replicates(blocks, replicates):
    a, b = trials(blocks, replicates)
    for (low, high), truth in ((stf.compare(a, b)[1:], 0), (a.interval(), 5)):
        assert low.isfinite().all()
        assert 0.02 < ((low > truth) | (high < truth)).double().mean() < 0.075


@pytest.mark.parametrize("blocks", [1, 2, 4])
def test_under_five_blocks_there_is_no_interval(blocks, tmp_path):
    a, b = trials(blocks, 50)
    a.save(tmp_path / "a")
    for low in (
        lambda: stf.compare(a, b)[1],
        lambda: stf.load(tmp_path / "a").interval(overall=True)[0],
        lambda: a.to_xarray()["MAE_low"].values,
    ):
        with pytest.warns(UserWarning, match="at least 5 blocks"):
            assert np.isnan(np.asarray(low())).all()


def test_blocks_are_counted_for_each_lead_group_and_region():
    preds, target = drifting_fields(23, 3)
    regions = halves()
    target[3:, 1], target[3:, 2, :, regions["south"]] = torch.nan, torch.nan
    metric = stf.FSS(thresholds=[0.5], windows=3, regions=regions, groups=3, bootstrap=200)
    result = scored(metric, preds, target, group=[0] * 20 + [1] * 3, sample_id=np.arange(23)).result()
    with pytest.warns(UserWarning, match="at least 5 blocks"):
        by_lead, overall = (result.interval(overall=overall)[0][..., 0].isfinite() for overall in (False, True))
    assert by_lead[:, 0].tolist() == [[True, True], [False, False], [True, False]]
    assert overall.tolist() == [[True, True], [False, False], [False, False]]


def test_a_few_heavy_samples_are_a_few_blocks():
    with pytest.warns(UserWarning, match="at least 5 blocks"):
        assert trials(20, sample_weight=[100] * 2 + [1] * 18)[0].interval()[0].isnan().all()


def test_widening_stops_at_a_perfect_score():
    errors = torch.tensor([0, 0, 0, 0, 1.0])
    low, high = scored(stf.MAE(layout="B", bootstrap=200), errors, 0 * errors, sample_id=range(5)).result().interval()
    assert low == 0 and high > 0.7


def test_students_quantile():
    for share in (0.75, 0.975, 0.995):
        freedom = torch.tensor([3.5, 4, 11, 500], dtype=torch.float64)
        np.testing.assert_allclose(_student_quantile(share, freedom), stats.t.ppf(share, freedom), rtol=0.01)


@pytest.mark.parametrize(("ours", "reference", "expected"), [(-3, 1, -2), (0.5, -2, 0.75), (-1, 1, 0)])
def test_skill_of_a_score_with_two_sides(ours, reference, expected):
    target = drifting_fields(2, 2)[1].double()
    results = [scored(stf.Bias(), target + shift, target).result() for shift in (ours, reference)]
    assert_same(stf.skill(*results, overall=True), expected)


@pytest.mark.parametrize("case", [case for case in CASES if case.build().perfect in (0, 1)], ids=str)
def test_only_like_is_compared_with_like(case):
    preds, target = case.data()
    whole = scored(case.build(), preds, target).result()
    assert torch.as_tensor(stf.skill(scored(case.build(), preds.flip(0), target).result(), whole)).isfinite().any()
    gap = target.clone()
    gap[0, 0, 0, 12, 25] = torch.nan
    for other, cause in [((preds, gap), "cells"), ((preds[1:], target[1:]), "samples")]:
        with warnings.catch_warnings(action="ignore"), pytest.raises(ValueError, match=f"different {cause}"):
            stf.skill(scored(case.build(), *other).result(), whole)


def test_other_weights_are_refused_and_a_diverged_model_is_not():
    preds, target = drifting_fields(3, 2)
    whole = scored(stf.MAE(), preds, target).result()
    with pytest.raises(ValueError, match="different cells"):
        stf.skill(scored(stf.MAE(), preds, target, sample_weight=[1, 2, 1]).result(), whole)
    preds[0, 1, 0, 0, 0] = torch.nan
    with pytest.warns(UserWarning, match="NaN or infinite"):
        assert_same(stf.skill(scored(stf.MAE(), preds, target).result(), whole), [0, torch.nan])


def test_ensembles_of_different_sizes_compare_without_the_axes_of_their_size():
    preds, target = drifting_fields(8, 2, members=4)

    def result(metric, size):
        return scored(metric, preds[:, :size], target, sample_id=range(8)).result()

    small, large = (result(stf.presets.ensemble(thresholds=0.5, bootstrap=50), size) for size in (2, 4))
    difference, low, _ = stf.compare(small, large)
    assert list(low) == list(stf.skill(small, large)) == ["crps", "spread_skill", "rmse", "correlation", "brier"]
    assert_same(difference["crps"], small.per_lead["crps"] - large.per_lead["crps"])
    with pytest.raises(ValueError, match="differ in size"):
        stf.compare(*(result(stf.RankHistogram(bootstrap=50), size) for size in (2, 4)))
