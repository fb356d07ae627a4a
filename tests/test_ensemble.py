import numpy as np
import pytest
import torch
import xarray as xr
import xskillscore
from hypothesis import given
from hypothesis import strategies as st
from scores.probability import brier_score_for_ensemble, crps_for_ensemble, rank_histogram

import stfmetrics as stf
from tests.catalogue import assert_same, drifting_fields, scored
from tests.reference import assert_matches


def assert_matches_peers(preds, target, level):
    """For (B, M, T, ...) and (B, T, ...) arrays."""
    rest = ("y", "x")[: target.ndim - 2]
    f, o = (
        xr.DataArray(np.float64(preds), dims=("b", "m", "t", *rest)),
        xr.DataArray(np.float64(target), dims=("b", "t", *rest)),
    )
    options = {"layout": "BMTHW" if rest else "BMT", "per_channel": False, "thresholds": level, "inclusive": True}
    for fair in (False, True):
        values = scored(stf.presets.ensemble(fair=fair, **options), preds, target).compute()
        assert_matches(
            values["crps"], crps_for_ensemble(f, o, "m", method="fair" if fair else "ecdf", preserve_dims=["t"])
        )
        brier = brier_score_for_ensemble(f, o, "m", level, fair_correction=fair, preserve_dims=["t"])
        assert_matches(values["brier"], brier.squeeze("threshold"))
        if not fair and preds.shape[1] < 20:
            assert_matches(values["crps"], xskillscore.crps_ensemble(o, f, member_dim="m", dim=["b", *rest]))
    assert_matches(values["rank_histogram"], rank_histogram(f, o, "m", preserve_dims=["t"]).transpose("t", ...))
    variance, error = (x.where(o.notnull()).mean(["b", *rest]) for x in (f.var("m", ddof=1), (f.mean("m") - o) ** 2))
    assert_matches(values["spread_skill"], np.sqrt(variance / (error - variance / f.sizes["m"])), 1e-5)
    assert_matches(values["rmse"], np.sqrt(error))
    return values


@pytest.mark.parametrize("members", [2, 5, 16, 70])
def test_matches_scores_and_xskillscore_with_ties_and_dry_cells(members):
    random = np.random.default_rng(members)
    rain = np.float32(np.round(random.normal(-0.5, 2, (2, members + 1, 2, 24, 48)).clip(0) * 2) / 2)
    assert_matches_peers(rain[:, 1:], rain[:, 0], 1.0)


def test_matches_the_peers_on_the_mjo_ensemble(data):
    forecast, observed = (
        xr.load_dataset(data / "mjo_forecast.nc", decode_timedelta=False),
        xr.load_dataset(data / "mjo_observed.nc"),
    )
    observed = observed.rmm1[observed.time.notnull().values]
    valid_times = forecast.S.values[:, None] + np.arange(45) * np.timedelta64(1, "D")
    target = observed.to_series().reindex(valid_times.ravel()).to_numpy().reshape(valid_times.shape)
    values = assert_matches_peers(forecast.RMM1.values, target, 1.0)
    np.testing.assert_allclose(values["correlation"][[0, 10, 20, 30]], [0.978, 0.857, 0.646, 0.431], atol=1e-3)


@given(members=st.integers(1, 40), offset=st.sampled_from([0, 280, 1e5]), width=st.sampled_from([3, 64]))
def test_crps_equals_the_pairwise_form(members, offset, width):
    fields = offset + torch.randn(members + 1, 32, width, generator=torch.Generator().manual_seed(members))
    x, t = fields[1:].double(), fields[0].double()
    expected = (x - t).abs().mean() - (x[:, None] - x).abs().mean() / 2
    assert_matches(stf.CRPS(layout="MHW")(fields[1:], fields[0]), expected)


@pytest.mark.parametrize("offset", [280, 1e5])
def test_the_ensemble_mean_loses_no_digits_to_an_offset(offset):
    preds, target = (offset + x for x in drifting_fields(2, 2, members=5))
    suite = stf.presets.ensemble(only=["rmse", "spread_skill"])
    for key, values in suite(preds.double(), target.double()).items():
        assert_same(suite(preds, target)[key], values)


def test_a_dry_ensemble_has_a_flat_rank_histogram():
    assert_matches(stf.RankHistogram(layout="BM")(torch.zeros(9, 3), torch.zeros(9))[0], [0.25] * 4)


def test_reliability_and_its_counts():
    preds = torch.tensor([[0, 0], [0, 1], [1, 0], [1, 0], [1, 0]])
    result = scored(stf.Reliability(thresholds=0, layout="BM"), preds, torch.tensor([0, 1, 0, 0, 0])).result()
    assert_same(result.overall, [0, 0.25, np.nan])
    assert result.details["counts"].tolist() == [1, 4, 0]
    assert result.axes["probability"] == (0, 0.5, 1)


def test_a_deterministic_score_takes_the_mean_of_the_members():
    preds, target = drifting_fields(2, 2, members=4)
    for key, values in stf.presets.video(layout="BMTCHW")(preds, target).items():
        assert_same(values, stf.presets.video()(preds.mean(1), target)[key])


def test_the_preset_keeps_channels_apart():
    assert stf.presets.ensemble()(*drifting_fields(2, 3, members=4, channels=2))["crps"].shape == (3, 2)


@pytest.mark.parametrize(
    "build", [lambda: stf.CRPS(fair=True), lambda: stf.BrierScore(thresholds=1, fair=True), stf.SpreadSkillRatio]
)
def test_one_member_is_too_few(build):
    with pytest.raises(ValueError, match="at least 2 members"):
        build().update(*drifting_fields(1, 1, members=1))


@pytest.mark.parametrize("cls", [stf.CRPS, stf.RankHistogram])
def test_the_member_count_may_not_change(cls):
    metric = scored(cls(), *drifting_fields(1, 1, members=3))
    before = metric.compute()
    with pytest.raises(ValueError, match="member count changed from 3 to 4"):
        metric.update(*drifting_fields(1, 1, members=4))
    assert torch.equal(metric.compute(), before)


def test_an_ensemble_score_needs_a_member_axis():
    with pytest.raises(ValueError, match="needs an M axis"):
        stf.CRPS(layout="BTCHW")


@pytest.mark.parametrize("fair", [False, True])
def test_each_sample_is_scored_with_its_own_count_of_members(fair):
    members, target = drifting_fields(4, 2, members=5)
    present = torch.tensor([[1, 1, 1, 1, 1], [0, 1, 0, 1, 0], [1, 0, 1, 1, 0], [0, 0, 0, 0, 0]]).bool()
    for build in (lambda: stf.CRPS(fair=fair), lambda: stf.BrierScore(thresholds=0.5, fair=fair)):
        alone = [build()(members[n, present[n]][None], target[n][None]) for n in range(3)]
        found = build()(members, target, member_mask=present, sample_weight=[1, 1, 1, 0])
        assert_same(found, torch.stack(alone).mean(0))


@pytest.mark.parametrize(
    ("metric", "mask", "cause"),
    [
        (stf.CRPS(), [[1, 1, 1], [0, 0, 0]], "fewer than the 1"),
        (stf.CRPS(fair=True), [[1, 1, 1], [0, 1, 0]], "fewer than the 2"),
        (stf.CRPS(), [1, 1, 1], r"shape \(2, 3\)"),
        (stf.CRPS(), [[1, 1, 1], [1, 0.5, 1]], "True and False"),
    ],
)
def test_bad_member_masks(metric, mask, cause):
    with pytest.raises(ValueError, match=cause):
        metric.update(*drifting_fields(2, 2, members=3), member_mask=mask)
