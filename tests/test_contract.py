"""The rules that hold for every exported metric."""

import copy
import math
import pickle

import numpy as np
import pytest
import torch
from torchmetrics import MetricCollection

import stfmetrics as stf
from stfmetrics.engine import cutting, measuring
from stfmetrics.engine.draws import replicate_weights
from tests.catalogue import (
    CASES,
    GRID,
    REQUIRED,
    VARIANTS,
    assert_same,
    assert_same_scores,
    coast,
    drifting_fields,
    halves,
    scored,
)

pytestmark = pytest.mark.parametrize("case", CASES + VARIANTS, ids=str)

# What each metric is expected to refuse. An entry names a class with all its variants, or one variant.
SPECTRA = {"PowerSpectrum", "LogSpectralDistance", "ZonalSpectrum"}
IN_KM = {
    "DistanceAveragedIceEdgeErrorPerForecastDay",
    "IceEdgeDistance",
    "IceEdgeErrorComponents",
    "IntegratedIceEdgeErrorPerForecastDay",
    "SeaIceAreaError",
    "SeaIceExtentErrorPerForecastDay",
    "SpatialProbabilityScore",
}
NINO, MOTION, CENTRES = {"NinoCorrelation", "NinoRMSE"}, {"AMMD", "HRTS", "PDEM", "PEM"}, {"CMD", "CentroidError"}
EDGES = {"DistanceAveragedIceEdgeErrorPerForecastDay", "FractionalSkillScorePerForecastDay", "IceEdgeDistance"}
WINDOWS = {"FSS", "SSIM", "SSIMPerForecastDay"}
OF_ENSEMBLES = {"BrierScore", "CRPS", "RankHistogram", "Reliability", "SpatialProbabilityScore", "SpreadSkillRatio"}
OF_ENSEMBLES |= {"EconomicValue", "EnergyScore", "ROCArea", "RPS"}
OF_FRAMES, SCALES = {"FrameScore", "LPIPS"}, {"MultiScaleSSIM"}
POOLED = {"CSI-pool-inclusive", "CRPS-pool-stride-above-alpha", "CRPS-pool-pooling-gaussian"}
STATED = {"BrierScore-probabilities-thresholds-bins", "Reliability-probabilities-thresholds-bins"}
WINDS = {"WindVectorRMSE"}
REFUSING = {
    "land_mask": OF_FRAMES,
    "denormalize": STATED,
    "weights": OF_FRAMES | SPECTRA | IN_KM | MOTION | {"CMD", "HRRE", "FractionalSkillScorePerForecastDay"},
    "regions": SPECTRA | OF_FRAMES | SCALES,
    "groups": {"CPMSE-scope"},
    "lead": NINO | MOTION | {"CPMSE"},
    "channels": IN_KM
    | NINO
    | MOTION
    | {"CMD", "CPMSE", "HRRE", "MPPE"}
    | {"CentroidErrorPerForecastDay", "FractionalSkillScorePerForecastDay", "IceNetAccuracyPerForecastDay"},
    "points": SPECTRA
    | NINO
    | MOTION
    | CENTRES
    | EDGES
    | WINDOWS
    | POOLED
    | OF_FRAMES
    | SCALES
    | {"CentroidErrorPerForecastDay"},
    "members": OF_ENSEMBLES,
    "member_mask": {"EconomicValue", "ROCArea", "RankHistogram", "Reliability"},
    "select": WINDS,
    "average": NINO | MOTION | {"CPMSE-scope"},
    "per_cell": SPECTRA
    | NINO
    | MOTION
    | CENTRES
    | EDGES
    | {"CentroidErrorPerForecastDay", "CPMSE", "MPPE", "PSNR", "EnergyScore"}
    | POOLED
    | OF_FRAMES
    | SCALES
    | {"AnomalyCorrelation-average", "MAE-reduction-rescale-clip-as_bytes"},
}
# `IceEdgeDistance` waits too, but inside an operator that the `meta` device does not run.
WAITING = {"CMD-system"}
WITHOUT_LEADS = {"PEM", "PDEM", "CPMSE-scope"}


def is_among(case, names):
    return case.cls.__name__ in names or str(case) in names


def for_preds(case, mask):
    """A (B, T, C, H, W) mask, as it applies to the case's forecast."""
    return mask[:, None] if case.is_ensemble else mask


def gaps_like(target):
    return torch.rand(target.shape, generator=torch.Generator().manual_seed(1)) < 0.003


def build_unless_refused(case, option, **options):
    if not is_among(case, REFUSING[option]):
        return case.build(**options)
    with pytest.raises(ValueError, match="does not take `"):
        case.build(**options)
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
    mask = case.masking(~gaps_like(target)[:, :1])
    whole = scored(case.build(), preds, target, mask=mask, sample_weight=torch.arange(5))
    monkeypatch.setattr(measuring, "_CPU_MEMORY", 1)
    assert_same_scores(scored(case.build(), preds, target, mask=mask, sample_weight=torch.arange(5)), whole)


@pytest.mark.parametrize("axes", ["BCHWT", "TWHN"])
def test_any_layout(case, axes):
    preds, target = case.data()
    letters = axes.replace("N", "B")
    members = "M" if case.is_ensemble else ""
    options = {"climatology": torch.full((1,) * len(axes), 0.4)} if "climatology" in case.keywords else {}
    if case.channels > 1 and "C" not in axes:
        axes, letters = axes + "C", letters + "C"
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
    first = scored(case.build(land_mask=case.masking(coast())), preds[:2], target[:2])
    before = first.compute()
    second = scored(duplicate(first), preds[2:], target[2:])
    assert_same_scores(second, scored(case.build(land_mask=case.masking(coast())), preds, target))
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
    options = {"climatology": (REQUIRED["climatology"] - 0.5) * 4} if "climatology" in case.keywords else {}
    if (metric := build_unless_refused(case, "denormalize", denormalize=(0.5, 0.25), **options)) is not None:
        metric.update((preds - 0.5) * 4, (target - 0.5) * 4)
        assert_same_scores(metric, scored(case.build(), preds, target))


@pytest.mark.parametrize("junk", [math.nan, math.inf, -1e30, 7.0])
def test_excluded_cells_have_no_effect(case, junk):
    preds, target = case.data()
    gaps, land = gaps_like(target), coast()
    spoiled = preds.masked_fill(for_preds(case, gaps | land), junk)
    if build_unless_refused(case, "land_mask", land_mask=land) is None:
        truth = target.masked_fill(gaps | land, math.nan)
        assert_same_scores(scored(case.build(), spoiled, truth), scored(case.build(), preds, truth))
        return
    clean = scored(case.build(), preds, target, mask=~gaps & ~land)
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
    if not is_among(case, WITHOUT_LEADS):
        assert values[-1].isnan().all()
        assert_same(values[:-1], clean[:-1])


def test_with_no_update_the_result_is_empty(case):
    metric = scored(case.build(), *case.data())
    metric.reset()
    with pytest.warns(UserWarning, match="No batch"):
        assert metric.compute().numel() == is_among(case, WITHOUT_LEADS)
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
    metric.update(preds, target, mask=case.masking(~coast()))
    assert torch.equal(preds, copies[0]) and torch.equal(target, copies[1])
    assert [state.numel() for state in metric.metric_state.values()] == sizes
    assert not metric.compute().requires_grad
    assert not metric.state_dict()


def test_update_never_waits_for_the_device(case):
    preds, target = (x.to("meta") for x in case.data())
    if is_among(case, WAITING):
        with pytest.raises((NotImplementedError, RuntimeError), match=r"(?i)meta|data-independent"):
            case.build().update(preds, target)
        return
    ids = torch.arange(5, device="meta")
    metric = build_unless_refused(case, "groups", land_mask=case.masking(coast()), groups=5, bootstrap=3)
    keywords = {"group": ids, "sample_id": ids} if metric is not None else {}
    metric = case.build(land_mask=case.masking(coast())) if metric is None else metric
    metric.update(preds, target, mask=case.masking(target > 0), sample_weight=ids, **keywords)
    assert metric(preds, target, **keywords).is_meta
    assert all(state.is_meta for state in metric.metric_state.values())


def test_in_a_plain_collection_and_in_a_suite(case):
    preds, target = case.data()
    for collection in (MetricCollection, stf.Suite):
        members = collection(
            {"a": case.build(), "b": case.build(), "masked": case.build(land_mask=case.masking(coast()))}
        )
        members.update(preds[:2], target[:2])
        members(preds[2:3], target[2:3])
        members.update(preds[3:], target[3:])
        values = members.compute()
        assert_same(values["a"], scored(case.build(), preds, target).compute())
        assert_same(values["b"], values["a"], 0)
        assert_same(values["masked"], scored(case.build(land_mask=case.masking(coast())), preds, target).compute())


def test_a_rollout_is_scored_step_by_step(case):
    preds, target = case.data()
    metric = case.build(leads=4)
    if is_among(case, REFUSING["lead"]):
        with pytest.raises(ValueError, match="spans leads"):
            metric.update(preds, target, lead=0)
        return
    for start, stop in ((3, 4), (0, 1), (1, 3)):
        metric.update(preds[..., start:stop, :, :, :], target[:, start:stop], lead=start)
    assert_same_scores(metric, scored(case.build(), preds, target))


def test_result_matches_and_labels_each_axis(case):
    names = list("xy"[: case.channels])
    metric = scored(case.build(leads=[5, 10, 15, 20], channels=names), *case.data())
    result = metric.result()
    assert_same(result.per_lead, metric.compute(), 0)
    assert_same(result.overall, metric.overall(), 0)
    assert [len(labels) for labels in result.axes.values()] == list(result.per_lead.shape)
    assert result.overall.shape == result.per_lead.shape[not is_among(case, WITHOUT_LEADS) :]
    assert set(result.axes.get("lead", ())) <= {5, 10, 15, 20}
    assert_same(scored(case.build(per_lead=False, channels=names), *case.data()).compute(), result.overall)


def test_channels_apart_equal_separate_runs(case):
    parts = [case.data(seed=seed) for seed in (0, 1)]
    metric = case.build(per_channel=True, **{"wind": {"a": (0, 1), "b": (2, 3)}} if is_among(case, WINDS) else {})
    together = [torch.cat(fields, -3) for fields in zip(*parts, strict=True)]
    if is_among(case, REFUSING["channels"]):
        with pytest.raises(ValueError, match="one channel"):
            metric.update(*together)
        return
    metric.update(*together)
    for channel, part in enumerate(parts):
        assert_same(metric.compute()[:, channel], scored(case.build(), *part).compute())


def test_equal_weights_change_nothing(case):
    if (metric := build_unless_refused(case, "weights", weights=torch.full((GRID[0], 1), 3.0))) is not None:
        assert_same_scores(scored(metric, *case.data()), scored(case.build(), *case.data()))


def test_regions_equal_separate_runs(case):
    preds, target = case.data()
    target[gaps_like(target)] = math.nan
    regions = {"all": torch.ones(GRID, dtype=torch.bool), **halves(), "none": torch.zeros(GRID, dtype=torch.bool)}
    if (metric := build_unless_refused(case, "regions", regions=regions, land_mask=case.masking(coast()))) is None:
        return
    everywhere, west, _, nowhere = scored(metric, preds, target).overall()
    assert_same(everywhere, scored(case.build(land_mask=case.masking(coast())), preds, target).overall())
    assert nowhere.isnan().all()
    on_the_whole_grid = ("SSIM", "FSS", "FractionalSkill", "DistanceAveraged", "IceEdgeDistance", "pool", "system")
    if not any(word in str(case) for word in on_the_whole_grid):
        assert_same(
            west, scored(case.build(land_mask=case.masking(coast()), mask=regions["west"]), preds, target).overall()
        )


def test_groups_and_replicates_equal_separate_runs(case):
    preds, target = case.data(samples=8)
    if (metric := build_unless_refused(case, "groups", groups=["a", "b"], bootstrap=4)) is None:
        return
    group, ids = torch.arange(8) % 2, torch.arange(8) // 2 + 100
    for part in (slice(5, 8), slice(5)):
        metric.update(preds[part], target[part], group=group[part], sample_id=ids[part])
    score = next(iter(metric.result().scores.values()))
    draws = replicate_weights(ids, 4, 0)
    for index in (0, 1):
        chosen = group == index
        assert_same(score.overall[index], scored(case.build(), preds[chosen], target[chosen]).overall())
        repeats = (draws[1] * chosen).long()
        resampled = scored(case.build(), preds.repeat_interleave(repeats, 0), target.repeat_interleave(repeats, 0))
        assert_same(score.replicates[1][0, index], resampled.overall())


def test_a_huge_value_outside_a_region_does_not_reach_it(case):
    preds, target = case.data()
    corner = torch.zeros(GRID, dtype=torch.bool)
    corner[6:18, 16:30] = True
    if is_among(case, REFUSING["regions"] | STATED | {"IceEdgeDistance", "CMD-system"}):
        return
    clean = scored(case.build(regions={"corner": corner}), preds, target)
    preds[..., 0, -1] = 1e20
    assert_same_scores(scored(case.build(regions={"corner": corner}), preds, target), clean, 1e-5)


def test_a_grid_flattened_to_points_gives_the_grids_scores(case):
    preds, target = case.data()
    layout, mask, west = case.layout.replace("HW", "P"), ~gaps_like(target)[0, 0, 0], halves()["west"]
    options = {"climatology": torch.full((1, 1, 1, 1), 0.4)} if "climatology" in case.keywords else {}
    if (metric := build_unless_refused(case, "points", layout=layout, **options)) is None:
        return
    metric = case.build(
        layout=layout, land_mask=case.masking(coast()).flatten(), regions={"west": west.flatten()}, **options
    )
    metric.update(preds.flatten(-2), target.flatten(-2), mask=mask.flatten())
    assert_same_scores(
        metric, scored(case.build(land_mask=case.masking(coast()), regions={"west": west}), preds, target, mask=mask)
    )


def test_each_member_is_scored_as_a_forecast(case):
    members, target = drifting_fields(4, 4, members=3, channels=case.channels)
    if (metric := build_unless_refused(case, "members", layout="BMTCHW", members="each")) is None:
        return
    present = torch.tensor([[1, 1, 1], [0, 1, 1], [1, 0, 0], [1, 1, 0]]).bool()
    metric.update(members.masked_fill(~present[..., None, None, None, None], math.nan), target, member_mask=present)
    assert_same_scores(metric, scored(case.build(), members[present], target.repeat_interleave(present.sum(1), 0)))


def test_absent_members_have_no_effect(case):
    members, target = drifting_fields(4, 4, members=4, channels=case.channels)
    present = torch.tensor([[1, 1, 1, 0], [0, 1, 1, 1], [1, 0, 1, 1], [1, 1, 0, 1]]).bool()
    if is_among(case, STATED):
        assert build_unless_refused(case, "members", layout="BMTCHW") is None
        return
    options = {"layout": "BMTCHW"} | ({} if is_among(case, OF_ENSEMBLES) else {"members": "mean"})
    metric, junk = case.build(**options), members.masked_fill(~present[..., None, None, None, None], math.nan)
    if is_among(case, REFUSING["member_mask"]):
        with pytest.raises(ValueError, match="does not take `member_mask`"):
            metric.update(junk, target, member_mask=present)
        return
    expected = scored(case.build(**options), members[present].unflatten(0, (4, 3)), target)
    assert_same_scores(scored(metric, junk, target, member_mask=present), expected, 1e-5)
    if not is_among(case, WAITING):
        case.build(**options).update(junk.to("meta"), target.to("meta"), member_mask=present.to("meta"))


@pytest.mark.parametrize("small", [0, 2**20], ids=["views", "gathered"])
def test_selected_channels_equal_runs_on_them_alone(case, small, monkeypatch):
    monkeypatch.setattr(cutting, "_SMALL_CHANNEL", small)
    if (metric := build_unless_refused(case, "select", channels=list("abcd"), select="c")) is None:
        return
    first, second = case.data(), case.data(seed=1)
    together = [torch.cat([y, x * math.nan, x, x + 1e9], -3) for x, y in zip(first, second, strict=True)]
    mask = ~gaps_like(together[1])
    expected = scored(case.build(), *first, mask=case.masking(mask[:, :, 2:3]))
    assert_same_scores(scored(metric, *together, mask=case.masking(mask)), expected)
    if not is_among(case, REFUSING["channels"]):
        both = scored(case.build(select=[2, 0], bootstrap=2), *together, sample_id=torch.arange(5)).result()
        assert both.axes["channel"] == (2, 0)
        for place, part in enumerate((first, second)):
            assert_same(both.per_lead[:, place], scored(case.build(), *part).compute())


@pytest.mark.filterwarnings("ignore:The targets have no heavy rain", "ignore:The targets never exceed")
def test_the_average_over_frames_is_that_of_runs_on_each(case):
    if (metric := build_unless_refused(case, "average", average="frames", land_mask=case.masking(coast()))) is None:
        return
    preds, target = case.data(samples=3, leads=2)
    weights = torch.tensor([1.0, 2.0, 0.5])
    for part in (slice(2), slice(2, 3)):
        metric.update(preds[part], target[part], sample_weight=weights[part])
    pooled = case.build(average="pooled", land_mask=case.masking(coast()))
    each = torch.stack([pooled(preds[[n]], target[[n]]) for n in range(3)]).movedim(0, -1)
    counted = weights * ~each.isnan()
    assert_same(metric.compute(), (each * weights).nansum(-1) / counted.sum(-1))
    if metric.over_leads == "pool":
        assert_same(metric.overall(), (each * weights).nansum((0, -1)) / counted.sum((0, -1)))
    assert_same(pickle.loads(pickle.dumps(metric)).compute(), metric.compute(), 0)


@pytest.mark.parametrize("cells", [1, 2**20], ids=["frames", "samples"])
def test_a_map_is_the_score_of_each_cell_as_a_region(case, cells, monkeypatch):
    monkeypatch.setattr(cutting, "_CPU_MAP_CELLS", cells)
    options = {"land_mask": coast(), "groups": 2}
    if (metric := build_unless_refused(case, "per_cell", per_cell=True, land_mask=case.masking(coast()))) is None:
        return
    preds, target = case.data(samples=9, leads=2)
    target[gaps_like(target)] = target[:, 0, :, 9, 9] = math.nan
    places, metric = [(9, 9), (0, 47), (12, 20), (20, 5)], case.build(per_cell=True, **options)
    alone = {str(place): torch.arange(24 * 48).view(GRID) == place[0] * 48 + place[1] for place in places}
    keywords = {"group": torch.arange(9) // 4 % 2, "sample_weight": torch.tensor([1, 1, 1, 2, 2, 2, 0, 1, 1])}
    for part in (slice(7), slice(7, 9)):
        metric.update(preds[part], target[part], **{name: values[part] for name, values in keywords.items()})
    expected, result = scored(case.build(regions=alone, **options), preds, target, **keywords), metric.result()
    assert list(result.axes)[-2:] == ["y", "x"] and result.per_lead.shape[-2:] == GRID
    assert result.per_lead[..., coast()].isnan().all() and result.per_lead[0, ..., 9, 9].isnan().all()
    for number, (row, column) in list(enumerate(places))[1:]:
        assert_same(result.per_lead[..., row, column], expected.compute()[:, :, number], 1e-5)
        assert_same(result.overall[..., row, column], expected.overall()[:, number], 1e-5)
    on_a_device = case.build(per_cell=True, **options)
    on_a_device.update(preds.to("meta"), target.to("meta"), **{name: x.to("meta") for name, x in keywords.items()})


def test_bands_are_regions(case):
    preds, target = case.data()
    bands = {"south": halves()["south"][:, :1], "west": halves()["west"][:1]}
    for chosen in (["south"], ["west"], ["west", "south"]):
        if (metric := build_unless_refused(case, "regions", regions={n: bands[n] for n in chosen})) is not None:
            expected = case.build(regions={name: halves()[name] for name in chosen})
            assert_same_scores(scored(metric, preds, target), scored(expected, preds, target))


def test_units_reach_the_result_and_change_no_value(case, tmp_path):
    scored(case.build(units="K"), *case.data()).result().save(tmp_path / "result")
    loaded = stf.load(tmp_path / "result")
    assert [score.data_units for score in loaded.scores.values()] == ["K"]
    assert_same(loaded.per_lead, scored(case.build(), *case.data()).compute(), 0)
