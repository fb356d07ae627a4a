"""The rules that hold for every exported metric."""

import copy
import math
import pickle

import numpy as np
import pytest
import torch
from torchmetrics import MetricCollection

import stfmetrics as stf
from stfmetrics.engine import kernel, sweep
from tests.catalogue import CASES, GRID, VARIANTS, assert_same, assert_same_scores, coast, halves, scored

pytestmark = pytest.mark.parametrize("case", CASES + VARIANTS, ids=str)


def for_preds(case, mask):
    """A (B, T, C, H, W) mask, as it applies to the case's forecast."""
    return mask[:, None] if case.is_ensemble else mask


def gaps_like(target):
    return torch.rand(target.shape, generator=torch.Generator().manual_seed(1)) < 0.003


def build_unless_refused(case, **options):
    try:
        return case.build(**options)
    except ValueError as error:
        assert any(f"does not take `{name}`" in str(error) for name in options)
        return None


def test_uneven_batches_in_any_order_equal_one_batch(case):
    preds, target = case.data(samples=7)
    metric = case.build()
    for part in (slice(4, 7), slice(0, 1), slice(1, 1), slice(1, 4)):
        metric.update(preds[part], target[part])
    assert_same_scores(metric, scored(case.build(), preds, target))
    assert metric.update_count == 3


def test_small_tiles_and_copies_change_nothing(case, monkeypatch):
    preds, target = case.data()
    mask = ~gaps_like(target)[:, :1]
    whole = scored(case.build(), preds, target, mask=mask, sample_weight=torch.arange(5))
    monkeypatch.setattr(sweep, "_LEAST_MEMORY", 1)
    monkeypatch.setattr("stfmetrics.engine.tiling._CPU_COPY_BYTES", 3 * math.prod(GRID))
    assert_same_scores(scored(case.build(), preds, target, mask=mask, sample_weight=torch.arange(5)), whole)


@pytest.mark.parametrize("axes", ["BCHWT", "TWHN"])
def test_any_layout(case, axes):
    preds, target = case.data()
    letters = axes.replace("N", "B")
    members = "M" if case.is_ensemble else ""
    options = {"climatology": torch.full((1,) * len(axes), 0.4)} if "climatology" in case.keywords else {}
    metric = case.build(layout=axes + members, **options)
    metric.update(
        torch.einsum(f"B{members}TCHW->{letters}{members}", preds).contiguous().numpy(),
        torch.einsum(f"BTCHW->{letters}", target).contiguous().numpy(),
    )
    assert_same_scores(metric, scored(case.build(), preds, target))


def test_forward_scores_the_batch_and_keeps_the_total(case):
    preds, target = case.data()
    metric = scored(case.build(), preds[:2], target[:2])
    assert_same(metric(preds[2:], target[2:]), scored(case.build(), preds[2:], target[2:]).compute())
    assert_same_scores(metric, scored(case.build(), preds, target))


@pytest.mark.parametrize("duplicate", [lambda m: pickle.loads(pickle.dumps(m)), lambda m: m.clone(), copy.deepcopy])
def test_copies_carry_on_alone(case, duplicate):
    preds, target = case.data()
    first = scored(case.build(land_mask=coast()), preds[:2], target[:2])
    before = first.compute()
    second = scored(duplicate(first), preds[2:], target[2:])
    assert_same_scores(second, scored(case.build(land_mask=coast()), preds, target))
    assert_same(first.compute(), before, 0)


def test_merged_shards_equal_one_run(case):
    preds, target = case.data()
    whole = scored(case.build(), preds, target)
    first, second = (scored(case.build(), preds[part], target[part]) for part in (slice(2), slice(2, 5)))
    assert_same(stf.merge([first.result(), second.result()]).per_lead, whole.compute())
    merged = case.build()
    merged.merge_state(first)
    merged.merge_state(second.metric_state)
    assert_same_scores(merged, whole)


def test_bfloat16_autocast_and_casts_cost_no_precision(case):
    preds, target = (x.bfloat16() for x in case.data())
    # Away from the values that stand for thresholds, which are ties in bfloat16 alone.
    for tie in (0.15, 0.3, 0.6, 0.7):
        preds, target = (x.masked_fill(x == torch.tensor(tie).bfloat16(), 0.5) for x in (preds, target))
    metric = case.build().to(torch.bfloat16)
    torch.set_default_dtype(torch.bfloat16)
    try:
        with torch.autocast("cpu"):
            metric.update(preds, target)
            metric.half().to(torch.float16).set_dtype(torch.float16)
            values = metric.compute()
    finally:
        torch.set_default_dtype(torch.float32)
    assert {state.dtype for state in metric.metric_state.values()} == {torch.float64}
    assert_same(values, scored(case.build(), preds.float(), target.float()).compute())


def test_float64_agrees_with_float32(case):
    preds, target = case.data()
    assert_same_scores(scored(case.build(), preds.double(), target.double()), scored(case.build(), preds, target), 5e-6)


def test_denormalize_comes_first(case):
    preds, target = (x.double() for x in case.data())
    metric = scored(case.build(denormalize=(0.5, 0.25)), (preds - 0.5) * 4, (target - 0.5) * 4)
    assert_same_scores(metric, scored(case.build(), preds, target))


@pytest.mark.parametrize("junk", [math.nan, math.inf, -1e30, 7.0])
def test_excluded_cells_have_no_effect(case, junk):
    preds, target = case.data()
    gaps, land = gaps_like(target), coast()
    clean = scored(case.build(), preds, target, mask=~gaps & ~land)
    spoiled = preds.masked_fill(for_preds(case, gaps | land), junk)
    truth = target.masked_fill(land, junk)
    assert_same_scores(scored(case.build(land_mask=land), spoiled, truth.masked_fill(gaps, math.nan)), clean)
    assert_same_scores(scored(case.build(mask=~land), spoiled, np.ma.array(truth, mask=gaps)), clean)
    assert_same_scores(scored(case.build(), spoiled, truth, sample_weight=(~gaps & ~land).float()), clean)


def test_a_weight_of_zero_drops_a_sample_and_weights_are_relative(case):
    preds, target = case.data()
    clean = scored(case.build(), preds[:3], target[:3])
    preds[3], target[4] = math.nan, 1e6
    assert_same_scores(scored(case.build(), preds, target, sample_weight=[0.01, 0.01, 0.01, 0, 0]), clean)


def test_a_diverged_forecast_spoils_its_lead_with_one_warning(case):
    preds, target = case.data(leads=5)
    clean = scored(case.build(), preds, target).compute()
    preds[0, ..., -1, 0, 11, 22] = math.nan
    preds[1, ..., -1, 0, 11, 23] = math.inf
    metric = scored(case.build(), preds, target)
    with pytest.warns(UserWarning, match="^2 scored cells") as caught:
        values = metric.compute()
    assert len(caught) == 1
    with pytest.warns(UserWarning):
        assert metric.overall().isnan().all()
    if metric.has_leads:
        assert values[-1].isnan().all()
        assert_same(values[:-1], clean[:-1])


def test_with_no_update_the_result_is_empty(case):
    metric = scored(case.build(), *case.data())
    metric.reset()
    with pytest.warns(UserWarning, match="No batch"):
        assert metric.compute().numel() == 0 or not metric.has_leads
        assert metric.overall().isnan().all()
        assert metric.result().overall.isnan().all()


def test_with_nothing_observed_the_score_is_nan(case, recwarn):
    preds, target = case.data()
    assert scored(case.build(), preds, target * math.nan).compute().isnan().all()


def test_a_refused_update_leaves_the_state(case):
    preds, target = case.data()
    metric = scored(case.build(), preds, target)
    for arguments, keywords in [
        ((preds[..., 1:], target), {}),
        (case.data(leads=5), {}),
        ((preds, target), {"maks": coast()}),
        ((preds, target), {"sample_weight": [1, 1, 1, 1, -1]}),
    ]:
        for call in (metric.update, metric):
            with pytest.raises(ValueError):
                call(*arguments, **keywords)
    assert metric.update_count == 1
    assert_same_scores(metric, scored(case.build(), preds, target))


def test_update_leaves_its_inputs_keeps_no_graph_and_does_not_grow(case):
    preds, target = case.data()
    copies = preds.clone(), target.clone()
    metric = scored(case.build(), preds.requires_grad_(), target)
    sizes = [state.numel() for state in metric.metric_state.values()]
    with torch.inference_mode():
        metric.update(preds, target)
    metric.update(preds, target, mask=~coast())
    assert torch.equal(preds, copies[0]) and torch.equal(target, copies[1])
    assert [state.numel() for state in metric.metric_state.values()] == sizes
    assert not metric.compute().requires_grad
    assert not metric.state_dict()


def test_update_never_waits_for_the_device(case):
    if case.waits_for_device:
        assert "wait" in case.cls.__doc__ + stf.rainnet.rain.RainMetric.__doc__
        return
    preds, target = (x.to("meta") for x in case.data())
    ids = torch.arange(5, device="meta")
    metric = build_unless_refused(case, land_mask=coast(), groups=5, bootstrap=3)
    keywords = {"group": ids, "sample_id": ids} if metric is not None else {}
    metric = case.build(land_mask=coast()) if metric is None else metric
    metric.update(preds, target, mask=target > 0, sample_weight=ids, **keywords)
    assert metric(preds, target, **keywords).is_meta
    assert all(state.is_meta for state in metric.metric_state.values())


def test_in_a_plain_collection_and_in_a_suite(case):
    preds, target = case.data()
    for collection in (MetricCollection, stf.Suite):
        members = collection({"a": case.build(), "b": case.build(), "masked": case.build(land_mask=coast())})
        members.update(preds[:2], target[:2])
        members(preds[2:3], target[2:3])
        members.update(preds[3:], target[3:])
        values = members.compute()
        assert_same(values["a"], scored(case.build(), preds, target).compute())
        assert_same(values["b"], values["a"], 0)
        assert_same(values["masked"], scored(case.build(land_mask=coast()), preds, target).compute())


def test_a_rollout_is_scored_step_by_step(case):
    preds, target = case.data()
    metric = case.build(leads=4)
    if any(statistic.span > 1 or statistic.whole_samples for statistic in metric.sweep.keys):
        with pytest.raises(ValueError, match="spans leads"):
            metric.update(preds, target, lead=0)
        return
    for start, stop in ((3, 4), (0, 1), (1, 3)):
        metric.update(preds[..., start:stop, :, :, :], target[:, start:stop], lead=start)
    assert_same_scores(metric, scored(case.build(), preds, target))


def test_result_matches_and_labels_each_axis(case):
    metric = scored(case.build(leads=[5, 10, 15, 20], channels=["x"]), *case.data())
    result = metric.result()
    assert_same(result.per_lead, metric.compute(), 0)
    assert_same(result.overall, metric.overall(), 0)
    assert [len(labels) for labels in result.axes.values()] == list(result.per_lead.shape)
    assert result.overall.shape == result.per_lead.shape[metric.has_leads :]
    assert set(result.axes.get("lead", ())) <= {5, 10, 15, 20}
    assert_same(scored(case.build(per_lead=False, channels=["x"]), *case.data()).compute(), result.overall)


def test_channels_apart_equal_separate_runs(case):
    parts = [case.data(seed=seed) for seed in (0, 1)]
    metric = case.build(per_channel=True)
    try:
        metric.update(*(torch.cat(fields, -3) for fields in zip(*parts, strict=True)))
    except ValueError as error:
        assert "one channel" in str(error)
        return
    for channel, part in enumerate(parts):
        assert_same(metric.compute()[:, channel], scored(case.build(), *part).compute())


def test_equal_weights_change_nothing(case):
    if (metric := build_unless_refused(case, weights=torch.full((GRID[0], 1), 3.0))) is not None:
        assert_same_scores(scored(metric, *case.data()), scored(case.build(), *case.data()))


def test_regions_equal_separate_runs(case):
    preds, target = case.data()
    target[gaps_like(target)] = math.nan
    regions = {"all": torch.ones(GRID, dtype=torch.bool), **halves(), "none": torch.zeros(GRID, dtype=torch.bool)}
    if (metric := build_unless_refused(case, regions=regions, land_mask=coast())) is None:
        return
    everywhere, west, _, nowhere = scored(metric, preds, target).overall()
    assert_same(everywhere, scored(case.build(land_mask=coast()), preds, target).overall())
    assert nowhere.isnan().all()
    on_the_whole_grid = ("SSIM", "FSS", "FractionalSkill", "DistanceAveraged", "IceEdgeDistance", "pool", "system")
    if not any(word in str(case) for word in on_the_whole_grid):
        assert_same(west, scored(case.build(land_mask=coast(), mask=regions["west"]), preds, target).overall())


def test_groups_and_replicates_equal_separate_runs(case):
    preds, target = case.data(samples=8)
    if (metric := build_unless_refused(case, groups=["a", "b"], bootstrap=4)) is None:
        return
    group, ids = torch.arange(8) % 2, torch.arange(8) // 2 + 100
    for part in (slice(5, 8), slice(5)):
        metric.update(preds[part], target[part], group=group[part], sample_id=ids[part])
    score = next(iter(metric.result().scores.values()))
    draws = stf.core.bootstrap.replicate_weights(ids, 4, 0)
    for index in (0, 1):
        chosen = group == index
        assert_same(score.overall[index], scored(case.build(), preds[chosen], target[chosen]).overall())
        repeats = (draws[1] * chosen).long()
        resampled = scored(case.build(), preds.repeat_interleave(repeats, 0), target.repeat_interleave(repeats, 0))
        assert_same(score.replicates[1][0, index], resampled.overall())


@pytest.mark.xdist_group("compiled")
def test_compiled_equals_eager(case, monkeypatch):
    preds, target = case.data()
    target[gaps_like(target)] = math.nan
    preds[..., coast()] = math.nan
    eager = scored(case.build(land_mask=coast()), preds, target)
    monkeypatch.setenv("STFMETRICS_COMPILE", "1")
    compiled = case.build(land_mask=coast())
    for part in (slice(2), slice(2, 5)):
        compiled.update(preds[part], target[part])
    assert kernel.compilations[compiled.sweep.runs[0]]
    assert_same_scores(compiled, eager)
