"""Events below a threshold, maps of thresholds, and pooling."""

import math

import numpy as np
import pytest
import torch
from torchmetrics import MetricCollection

import stfmetrics as stf
from tests.catalogue import GRID, assert_same, assert_same_scores, coast, drifting_fields, halves, scored

KINDS = [
    (stf.CSI, {}),
    (stf.HSS, {"weights": torch.linspace(1, 2, GRID[0])[:, None], "regions": halves()}),
    (stf.ETS, {"pool": 5}),
    (stf.ETS, {"pool": 5, "pooling": "mean", "remainder": "pad"}),
    (stf.FSS, {"windows": [1, 5]}),
    (stf.FSS, {"windows": 3, "padding": "valid"}),
]


def levels(shape=GRID):
    return 0.2 + 0.4 * torch.rand(shape, generator=torch.Generator().manual_seed(2))


@pytest.mark.parametrize("inclusive", [False, True])
@pytest.mark.parametrize(("cls", "options"), [kind for kind in KINDS if kind[1].get("pool") is None])
def test_below_is_above_of_the_negated_fields(cls, options, inclusive):
    preds, target = ((x * 10).round() / 10 - 0.3 for x in drifting_fields(3, 2))
    options = options | {"inclusive": inclusive, "land_mask": coast()}
    below = scored(cls(thresholds=[-0.1, 0, 0.3], below=True, **options), preds, target)
    assert_same_scores(below, scored(cls(thresholds=[0.1, 0, -0.3], **options), -preds, -target))


@pytest.mark.parametrize("below", [False, True])
@pytest.mark.parametrize(("cls", "options"), KINDS)
def test_a_map_is_a_threshold_of_zero_on_the_differences(cls, options, below):
    preds, target = drifting_fields(3, 2)
    fixed, daily = levels(), levels(target.shape)
    fixed[3, 30] = daily[1, 0, 0, 8, 9] = math.nan
    given = scored(cls(thresholds={"a": fixed, "b": 0.4}, below=below, **options), preds, target)
    passed = scored(
        cls(thresholds=["a", "b"], below=below, **options), preds, target, thresholds={"a": fixed, "b": daily}
    )
    axis = list(given.result().axes).index("threshold")
    assert given.result().axes["threshold"] == passed.result().axes["threshold"] == ("a", "b")
    for metric, place, level in ((given, 0, fixed), (given, 1, 0.4), (passed, 0, fixed), (passed, 1, daily)):
        expected = scored(cls(thresholds=0, below=below, **options), preds - level, target - level)
        assert_same(metric.compute().select(axis, place), expected.compute())


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("map_dtype", [torch.float64, torch.float32])
@pytest.mark.parametrize("below", [False, True])
def test_a_value_that_stands_for_its_cells_threshold_is_a_tie(dtype, map_dtype, below):
    exact = torch.linspace(-0.95, 0.95, 20, dtype=torch.float64).view(4, 5)
    values, options = exact.to(dtype), {"thresholds": {"t": exact.to(map_dtype)}, "below": below, "layout": "HW"}
    assert stf.POD(**options)(values, values).isnan().all()
    assert stf.POFD(inclusive=True, **options)(values, values).isnan().all()


def test_a_map_is_denormalised_like_the_target_and_a_number_is_not():
    preds, target = drifting_fields(3, 2)
    metric = stf.CSI(thresholds={"map": (levels() - 0.5) * 4, "number": 0.4}, denormalize=(0.5, 0.25))
    metric.update((preds - 0.5) * 4, (target - 0.5) * 4)
    assert_same_scores(metric, scored(stf.CSI(thresholds={"map": levels(), "number": 0.4}), preds, target))


@pytest.mark.parametrize("remainder", ["drop", "pad"])
@pytest.mark.parametrize("pooling", ["max", "mean"])
def test_pooling_takes_each_blocks_scored_cells(pooling, remainder):
    preds, target = drifting_fields(3, 2)
    ends = [size if remainder == "pad" else size - 4 for size in GRID]

    def pooled(field):
        field = np.ma.array(field.numpy(), mask=coast().expand(field.shape))
        starts = [(row, column) for row in range(0, ends[0], 5) for column in range(0, ends[1], 5)]
        blocks = [field[..., row : row + 5, column : column + 5].reshape(3, 2, 1, -1) for row, column in starts]
        return np.ma.stack([getattr(block, pooling)(-1) for block in blocks], -1)

    metric = stf.HSS(thresholds=[0.3, 0.6], pool=5, pooling=pooling, remainder=remainder, land_mask=coast())
    expected = scored(stf.HSS(thresholds=[0.3, 0.6], layout="BTCP"), pooled(preds), pooled(target))
    assert_same_scores(scored(metric, preds, target), expected)


def test_the_mean_of_values_at_the_threshold_is_a_tie():
    values = torch.full((21, 21), 74 / 255)
    options = {"thresholds": 74 / 255, "pool": 7, "pooling": "mean", "layout": "HW"}
    assert stf.CSI(**options)(values, values).isnan() and stf.CSI(inclusive=True, **options)(values, values) == 1


def test_maps_reach_the_members_that_need_them_and_are_saved(tmp_path):
    preds, target = drifting_fields(3, 2)
    expected = scored(stf.CSI(thresholds={"hot": levels()}), preds, target)
    for collection in (MetricCollection, stf.Suite):
        members = collection({"csi": stf.CSI(thresholds=["hot"]), "mse": stf.MSE()})
        members.update(preds, target, thresholds={"hot": levels()})
        assert_same(members.compute()["csi"], expected.compute())
    on_points = stf.CSI(thresholds={"hot": levels().flatten()}, layout="BTCP")
    for metric in (expected, scored(on_points, preds.flatten(-2), target.flatten(-2))):
        metric.result().save(tmp_path / "result")
        assert_same(stf.merge([stf.load(tmp_path / "result"), metric.result()]).per_lead, expected.compute())


@pytest.mark.parametrize(
    ("thresholds", "given", "message"),
    [
        (["hot"], None, r"needs `thresholds\['hot'\]`. Pass `thresholds=\{'hot': array\}`"),
        (["hot"], {"cold": levels()}, r"needs `thresholds\['hot'\]`"),
        (["hot"], levels(), r"needs `thresholds\['hot'\]`"),
        (["hot"], {"hot": levels().T}, r"`thresholds\['hot'\]` has shape \(48, 24\). It must be \(24, 48\)"),
        ({"hot": levels((5, 5))}, None, r"has shape \(5, 5\)"),
        (levels(), None, "needs a name"),
        ("0.5", None, "finite number"),
    ],
)
def test_bad_thresholds_are_named(thresholds, given, message):
    with pytest.raises(ValueError, match=message):
        stf.CSI(thresholds=thresholds).update(*drifting_fields(3, 2), **{} if given is None else {"thresholds": given})


def test_presets_pass_on_below():
    members, target = drifting_fields(3, 2, members=3)
    events = {"thresholds": 0.4, "below": True, "layout": "BMTCHW", "per_channel": False}
    assert_same(stf.presets.nowcast(**events)(members, target)["csi"], stf.CSI(**events)(members, target))
    found = stf.presets.ensemble(**events)(members, target)["reliability"]
    assert_same(found, stf.Reliability(**events)(members, target))
