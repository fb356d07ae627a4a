"""Scores of an event's probability, from members or as the forecast states it."""

import numpy as np
import pytest
import torch
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import mannwhitneyu
from scores.probability import brier_score

import stfmetrics as stf
from tests.catalogue import assert_same, coast, drifting_fields, scored
from tests.more_reference import peer_case, peer_value
from tests.reference import assert_matches

OF_ONE_EVENT = [stf.BrierScore, stf.Reliability, stf.ROCArea, stf.EconomicValue]


def test_matches_the_peers_on_radar():
    radar = peer_case("radar")
    value = stf.EconomicValue(thresholds=0.4, cost_loss=[0.05, 0.2, 0.5])
    suite = stf.Suite({"roc_area": stf.ROCArea(thresholds=0.4), "wbx_economic_value": value})
    for name, values in suite(radar["members"], radar["target"]).items():
        assert_matches(values, peer_value(name))
    assert list(value.result().axes) == ["lead", "cost_loss"]


@pytest.mark.parametrize(("name", "fair"), [("wbx_rps", False), ("wbx_rps_fair", True)])
def test_rps_matches_weatherbench_with_thresholds_that_come_with_the_batch(name, fair):
    globe = peer_case("globe")
    members, target, usual = (globe[key][..., 1:2, :, :] for key in ("members", "target", "climatology"))
    metric = stf.RPS(thresholds=["cold", "warm"], fair=fair, weights=stf.latitude_weights(globe["lat"]))
    assert_matches(metric(members, target, thresholds={"cold": usual - 1, "warm": usual + 1}), peer_value(name))


def test_the_curve_the_area_and_the_value_share_one_statistic():
    suite = stf.Suite([cls(thresholds=[0.3, 0.6]) for cls in OF_ONE_EVENT[1:]])
    assert len(suite.tallies) == len(stf.Reliability(thresholds=0.3).tallies)


@pytest.mark.parametrize("below", [False, True])
@pytest.mark.parametrize("inclusive", [False, True])
@given(seed=st.integers(0, 99), count=st.integers(1, 6))
def test_ties_against_obvious_formulas(inclusive, below, seed, count):
    steps = np.random.default_rng(seed).integers(0, 3, (60, count + 1))
    steps[:3] = np.arange(3)[:, None]
    steps[:, 1:] = np.where(np.arange(60)[:, None] % 2, steps[:, :1], steps[:, 1:])
    events = ((steps > 1) if not below else (steps < 1)) | (inclusive & (steps == 1))
    chance, happened = events[:, 1:].mean(1), events[:, 0]
    fields = np.float32(0.1) * np.float32(steps[:, 1:]), np.float32(0.1) * np.float32(steps[:, 0])
    event = {"thresholds": 0.1, "inclusive": inclusive, "below": below, "layout": "BM"}
    assert_matches(stf.BrierScore(**event)(*fields), np.mean((chance - happened) ** 2))
    wins = mannwhitneyu(chance[happened], chance[~happened]).statistic
    assert_matches(stf.ROCArea(**event)(*fields), wins / happened.sum() / (~happened).sum())
    for cost in (0.1, 0.7):
        expense = min(np.where(chance >= least, cost, happened).mean() for least in [*chance, 0, 2])
        unaided = min(cost, happened.mean())
        value = (unaided - expense) / (unaided - cost * happened.mean())
        assert_matches(stf.EconomicValue(cost_loss=cost, **event)(*fields), value)


@pytest.mark.parametrize("cls", [stf.ROCArea, stf.EconomicValue])
@pytest.mark.parametrize("threshold", [-1, 2])
def test_an_event_that_always_or_never_happens_has_no_score(cls, threshold):
    metric = cls(thresholds=threshold, weights=torch.rand(24, 48))
    assert metric(*drifting_fields(2, 2, members=3)).isnan().all()


@pytest.mark.parametrize("cls", OF_ONE_EVENT)
def test_a_map_of_thresholds_is_a_threshold_on_the_anomaly_and_its_gaps_are_its_own(cls):
    members, target = (x.double() for x in drifting_fields(2, 2, members=3))
    usual = 0.3 + 0.3 * torch.rand(24, 48, dtype=torch.float64)
    maps = {"whole": usual, "gappy": usual.masked_fill(coast(), torch.nan)}
    fixed = cls(thresholds=maps)(members, target)
    assert_same(cls(thresholds=list(maps))(members, target, thresholds=maps), fixed, 0)
    assert_same(fixed[:, 0], cls(thresholds=0)(members - usual, target - usual))
    assert_same(fixed[:, 1], cls(thresholds=0, land_mask=coast())(members - usual, target - usual))


@pytest.mark.parametrize("fair", [False, True])
def test_rps_is_the_sum_of_the_brier_scores(fair):
    fields, event = drifting_fields(2, 2, members=4), {"thresholds": [0.2, 0.4, 0.6], "fair": fair}
    assert_same(stf.RPS(**event)(*fields), stf.BrierScore(**event)(*fields).sum(-1))


@pytest.mark.parametrize("cls", OF_ONE_EVENT)
def test_an_ensembles_shares_score_as_the_ensemble_does(cls):
    members, target = drifting_fields(3, 2, members=4)
    shares, expected = (members > 0.5).float().mean(1), cls(thresholds=0.5)(members, target)
    assert_same(scored(cls(thresholds=0.5, probabilities=True, bins=5), shares, target).compute(), expected)
    assert_same(scored(cls(probabilities=True, bins=5), shares, target > 0.5).compute(), expected)


def test_the_brier_score_of_probabilities_is_not_binned():
    chance, target = drifting_fields(3, 2)
    target[0, 0, 0, :9] = torch.nan
    labelled = (xr.DataArray(x.double().numpy()) for x in (chance, target.lt(0.3).where(target == target, torch.nan)))
    found = stf.BrierScore(thresholds=0.3, below=True, probabilities=True, bins=2)(chance, target)
    assert_matches(found, brier_score(*labelled, preserve_dims=["dim_1"]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("bins", [10, 20, 100])
def test_a_bin_holds_its_lower_edge_and_the_last_holds_1(bins, dtype):
    edges = (torch.arange(bins + 1) / bins).to(dtype)
    result = scored(stf.Reliability(probabilities=True, bins=bins, layout="B"), edges, torch.ones(bins + 1)).result()
    assert result.details["counts"].tolist() == [1] * (bins - 1) + [2]
    assert_same(result.details["mean_probability"][:-1], edges[:-2])
    assert_same(result.axes["probability"], edges[:-1] + 0.5 / bins)


@pytest.mark.parametrize("cls", OF_ONE_EVENT)
@pytest.mark.parametrize("wrong", [-0.01, 55.0])
def test_a_probability_outside_0_to_1_is_an_error_on_a_scored_cell_alone(cls, wrong):
    chance, target = drifting_fields(2, 2)
    chance[..., 0, 0] = wrong
    assert scored(cls(probabilities=True, thresholds=0.5, land_mask=coast()), chance, target).overall().isfinite().any()
    with pytest.raises(ValueError, match=f"must lie from 0 to 1.*{wrong:g}"):
        scored(cls(probabilities=True, thresholds=0.5), chance, target).compute()


def test_with_no_threshold_the_truth_must_be_0_or_1():
    with pytest.raises(ValueError, match="with `thresholds`"):
        scored(stf.BrierScore(probabilities=True), *drifting_fields(1, 1)).compute()


@pytest.mark.parametrize(
    ("cls", "options", "cause"),
    [
        (stf.ROCArea, {"probabilities": True, "thresholds": [1, 2]}, "of one event"),
        (stf.ROCArea, {"probabilities": True, "layout": "BMTCHW"}, "no members"),
        (stf.ROCArea, {"probabilities": True, "denormalize": (0, 2)}, "does not take `denormalize`"),
        (stf.ROCArea, {"probabilities": True, "bins": 1}, "at least 2"),
        (stf.ROCArea, {"probabilities": True, "bins": 10**9}, "Lower it"),
        (stf.ROCArea, {"bins": 20}, "goes with `probabilities=True`"),
        (stf.ROCArea, {"thresholds": None}, "`thresholds` must be"),
        (stf.BrierScore, {"probabilities": True, "fair": True}, "does not go with"),
        (stf.RPS, {"probabilities": True}, "does not take `probabilities`"),
        *((stf.EconomicValue, {"cost_loss": wrong}, "between 0 and 1") for wrong in (0, 1, -0.1, [0.5, 20])),
    ],
)
def test_bad_options(cls, options, cause):
    with pytest.raises(ValueError, match=cause):
        cls(**{"thresholds": 0.5} | options)
