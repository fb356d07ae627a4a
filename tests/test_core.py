"""Suites, life under torchmetrics, and bad input."""

import math
import pickle
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
import torch
from torchmetrics import MeanSquaredError, MetricCollection

import stfmetrics as stf
from stfmetrics.metrics.errors import Errors
from tests.catalogue import GRID, assert_same, coast, drifting_fields, halves, scored


def test_importing_loads_nothing_heavy():
    code = "import sys, torchmetrics; before = set(sys.modules); import stfmetrics; print(*set(sys.modules) - before)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names == {"stfmetrics"}


def test_a_suite_computes_each_statistic_once():
    suite = stf.Suite({"rmse": stf.RMSE(), "mae": stf.MAE(), "mse": stf.MSE(per_lead=False)}, prefix="val/")
    # The first batch of a kind is traced as well.
    suite.clone().update(*drifting_fields(2, 2))
    with mock.patch.object(Errors, "measure", autospec=True, side_effect=Errors.measure) as measure:
        suite.update(*drifting_fields(2, 2))
        values = suite(*drifting_fields(2, 2))
    assert measure.call_count == 2
    assert [(key, value.shape) for key, value in values.items()] == [
        ("val/rmse", (2,)),
        ("val/mae", (2,)),
        ("val/mse", ()),
    ]
    assert_same(suite["rmse"].compute(), suite.compute()["val/rmse"])


def test_a_member_of_a_suite_cannot_change_alone():
    preds, target = drifting_fields(2, 2)
    suite = scored(stf.presets.video(), preds, target)
    for change in (lambda m: m.update(preds, target), lambda m: m(preds, target), lambda m: m.reset()):
        with pytest.raises(ValueError, match="one member of a Suite"):
            change(suite["mse"])
        change(suite["mse"].clone())
    assert_same(suite.compute()["mse"], stf.MSE()(preds, target))


def test_copies_of_a_suite_keep_sharing_and_merge():
    preds, target = drifting_fields(4, 2)
    first = scored(stf.presets.video(), preds[:1], target[:1])
    for copy in (first.clone(), pickle.loads(pickle.dumps(first))):
        copy.update(preds[1:2], target[1:2])
        copy.merge_state(scored(stf.presets.video(), preds[2:], target[2:]))
        assert_same(copy["mae"].compute(), stf.MAE()(preds, target))
    first.reset()
    assert scored(first, *drifting_fields(1, 5)).compute()["ssim"].shape == (5,)


def test_a_suite_grows_and_shrinks():
    suite = stf.Suite([stf.presets.video(only=["mse", "ssim"]), stf.Bias()])
    suite["csi"] = stf.CSI(thresholds=0.5)
    del suite["ssim"]
    assert list(scored(suite, *drifting_fields(1, 1)).compute()) == ["mse", "Bias", "csi"]


def test_one_member_that_refuses_a_batch_leaves_them_all():
    suite = stf.Suite([stf.MSE(), stf.CRPS(layout="BTCHWM")])
    with pytest.raises(ValueError, match="`preds` has shape"):
        suite.update(*drifting_fields(1, 1))
    assert not suite["MSE"].metric_state


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        (lambda: [stf.MSE(), MeanSquaredError()], "not a stfmetrics metric"),
        (lambda: [stf.MSE(), stf.MSE()], "Two metrics have the key"),
        (lambda: [scored(stf.MSE(), *drifting_fields(1, 1))], "already holds data"),
        (lambda: [stf.MSE(), stf.MAE(sync_on_compute=False)], "the same `sync_on_compute`"),
        (list, "at least one"),
    ],
)
def test_bad_members(members, cause):
    with pytest.raises(ValueError, match=cause):
        stf.Suite(members())


def test_a_collection_keeps_apart_what_a_dry_batch_makes_equal():
    preds, target = drifting_fields(2, 2)
    members = {"low": stf.CSI(thresholds=0.2), "pod": stf.POD(thresholds=0.2), "high": stf.CSI(thresholds=0.7)}
    collection = scored(MetricCollection(members), preds * 0, target * 0)
    collection.reset()
    values = scored(collection, preds, target).compute()
    assert sorted(collection.compute_groups.values()) == [["high"], ["low", "pod"]]
    assert_same(values["high"], stf.CSI(thresholds=0.7)(preds, target))


def test_a_collection_keeps_apart_different_histories():
    preds, target = drifting_fields(2, 2)
    collection = MetricCollection({"old": scored(stf.MSE(), preds + 1, target), "new": stf.MSE()})
    assert_same(scored(scored(collection, preds, target), preds, target).compute()["new"], stf.MSE()(preds, target))


def test_a_collection_rejects_a_misspelt_keyword_and_routes_the_others():
    preds, target = drifting_fields(2, 2)
    collection = MetricCollection([stf.MSE(), stf.AnomalyCorrelation()])
    with pytest.raises(ValueError, match="unknown keyword `maks`"):
        collection.update(preds, target, climatology=target[0, 0, 0], maks=coast())
    assert scored(collection, preds, target, climatology=target[0, 0, 0]).compute()["MSE"].shape == (2,)


def test_compute_is_fresh_after_a_merge_and_different_settings_do_not_merge():
    preds, target = drifting_fields(2, 2)
    metric = scored(stf.MAE(), target, target)
    assert not metric.compute().any()
    metric.merge_state(scored(stf.MAE(), preds, target))
    other = scored(stf.MAE(land_mask=coast()), preds, target)
    for incoming in (other, other.metric_state):
        with pytest.raises(ValueError, match="different settings"):
            metric.merge_state(incoming)
    assert_same(metric.compute(), stf.MAE()(preds, target) / 2)


def test_the_lead_axis_stays_at_length_one_and_axes_come_in_order():
    preds, target = drifting_fields(2, 1, channels=3)
    assert scored(stf.MSE(), preds, target).compute().shape == (1,)
    metric = stf.FSS(thresholds=[0.5], windows=3, groups=["a", "b", "c", "d"], regions=halves(), per_channel=True)
    result = scored(metric, preds, target, group=["d", "a"]).result()
    assert list(result.axes) == ["lead", "group", "region", "channel", "threshold"]
    assert result.per_lead.shape == (1, 4, 2, 3, 1)
    assert result.overall.isnan().all((1, 2, 3)).tolist() == [False, True, True, False]


def test_groups_by_valid_time_with_a_rollout():
    errors = torch.tensor([[1.0, 2], [3, 4]])
    metric = stf.Bias(layout="BT", groups=2, leads=2, bootstrap=2)
    for lead, group in enumerate([[[0], [0]], [[0], [1]]]):
        metric.update(errors[:, lead, None], torch.zeros(2, 1), lead=lead, group=group, sample_id=[0, 1])
    assert_same(metric.compute(), [[2, math.nan], [2, 4]])
    assert_same(stf.Bias(layout="BT", groups=2)(errors, errors * 0, group=[[0, 0], [0, 1]]), metric.compute())


DAYS = np.array(["2020-01-02", "2020-01-01"], "M8[D]")


@pytest.mark.parametrize(
    ("groups", "group", "positions"),
    [
        (range(1, 13), torch.tensor([6, 12], dtype=torch.uint8), [5, 11]),
        ([1, 0], [0, 1], [1, 0]),
        ([1, 0], [False, True], [1, 0]),
        ([5, -1, 300], np.array([-1.0, 300.0]), [1, 2]),
        ([0.0, 1.0], torch.tensor([1.0, 0.0]), [1, 0]),
        ([0.1, 0.7, 2], torch.tensor([0.7, 0.1]), [1, 0]),
        ([0.1, 0.7, 2], torch.tensor([[2], [2]]), [2, 2]),
        ([2**60 + 1, 2**60], [2**60, 2**60 + 1], [1, 0]),
        (["all", 0, "1", 1], [1, "1"], [3, 2]),
        (["all", 0, "1", 1], torch.tensor([0, 1]), [1, 3]),
        (["a", "b", "c"], ["c", 1], [2, 1]),
        (DAYS, DAYS[::-1], [1, 0]),
        (3, [2, 0], [2, 0]),
    ],
)
def test_group_holds_labels(groups, group, positions):
    errors = torch.tensor([1.0, 3.0])
    found = stf.Bias(layout="B", groups=groups)(errors, 0 * errors, group=group)
    assert_same(found, stf.Bias(layout="B", groups=found.shape[1])(errors, 0 * errors, group=positions))


def test_labels_on_a_device_are_found_without_waiting():
    ones = torch.ones(2, device="meta")
    assert stf.Bias(layout="B", groups=[3, 1.5])(ones, ones, group=ones).shape == (1, 2)


def test_members_of_a_suite_read_labels_by_their_own_groups():
    errors = torch.tensor([1.0, 3.0])
    suite = stf.Suite({"up": stf.Bias(layout="B", groups=[1, 2, 3]), "down": stf.Bias(layout="B", groups=[2, 1])})
    with pytest.raises(ValueError, match="3 is not among"):
        suite.update(errors, 0 * errors, group=[1, 3])
    values = scored(suite, 2 * errors, 0 * errors, group=[1, 2]).overall()
    assert (values["up"][:2].tolist(), values["down"].tolist()) == ([2, 6], [6, 2])


def test_a_diverged_forecast_spoils_only_its_own_group_region_and_channel():
    preds, target = drifting_fields(2, 1, channels=2)
    preds[0, 0, 1, 0, 0] = math.nan
    spoiled = stf.CSI(thresholds=0.5, groups=2, regions=halves(), per_channel=True)(preds, target, group=[1, 0]).isnan()
    assert spoiled.nonzero().tolist() == [[0, 1, 0, 1]]


def test_the_grid_may_change():
    metric = stf.Bias(layout="HW")
    metric.update(torch.ones(1, 2), torch.zeros(1, 2))
    assert scored(metric, torch.zeros(2, 3), torch.zeros(2, 3)).overall() == 0.25


def test_masks_are_not_buffers_and_later_edits_do_not_reach_them():
    land = coast()
    model = torch.nn.ModuleDict({"metric": stf.MAE(land_mask=land), "layer": torch.nn.Linear(1, 1)}).half()
    land[:] = True
    assert list(model.state_dict()) == ["layer.weight", "layer.bias"]
    assert not list(model.buffers())
    model.load_state_dict(model.state_dict(), strict=True)
    assert_same(model["metric"](*drifting_fields(1, 1)), stf.MAE(land_mask=coast())(*drifting_fields(1, 1)))


def test_a_persistent_state_travels_with_the_state_dict():
    suite = scored(stf.presets.ensemble(), *drifting_fields(2, 2, members=3))
    suite.persistent(True)
    restored = stf.presets.ensemble()
    restored.load_state_dict(suite.state_dict())
    for key, values in restored.compute().items():
        assert_same(values, suite.compute()[key])


@pytest.mark.parametrize("first", ["update", "forward"])
def test_a_state_begun_in_inference_mode_carries_on_outside(first):
    preds, target = drifting_fields(2, 2)
    metric = stf.Correlation(land_mask=coast())
    with torch.inference_mode():
        getattr(metric, first)(preds[:1], target[:1])
        getattr(metric, first)(preds[:1] * 0, target[:1] * math.nan)
    assert_same(scored(metric, preds[1:], target[1:]).compute(), stf.Correlation(land_mask=coast())(preds, target))


def test_metrics_are_told_apart_by_identity():
    metric = stf.MSE()
    assert len({metric, stf.MSE(), scored(metric, *drifting_fields(1, 1))}) == 2


def test_a_result_is_frozen_and_records_its_settings():
    metric = scored(stf.CSI(thresholds=np.array([0.5]), land_mask=coast()), *drifting_fields(1, 2))
    result, before = metric.result(), metric.compute()
    metric.update(*drifting_fields(1, 2, seed=1))
    result.per_lead.zero_()
    assert torch.equal(result.per_lead, before)
    assert torch.equal(stf.merge([result]).per_lead, before)
    assert (result.settings["thresholds"], result.settings["inclusive"]) == ([0.5], False)
    assert result.settings["cells"].startswith("array(24 x 48")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"layout": "BTCH"}, "both of H and W"),
        ({"layout": "BBHW"}, "each axis once"),
        ({"layout": "btchw"}, "not valid"),
        ({"per_leed": True}, "no option `per_leed`"),
        ({"per_channel": "yes"}, "True or False"),
        ({"leads": 0}, "at least 1"),
        ({"leads": 10**9}, "over 1,000,000 leads"),
        ({"channels": range(10**30)}, "over 1,000,000 channels"),
        ({"groups": [1, math.nan]}, "holds NaN"),
        ({"groups": ["a", "a"]}, "no repeats"),
        ({"denormalize": 3}, r"\(mean, std\)"),
        ({"denormalize": (0, 0)}, "std` must be a finite number above 0"),
        ({"denormalize": ([0, 1], [1, 2, 3])}, "2 means and 3 stds"),
        ({"land_mask": torch.full(GRID, 0.5)}, "only True and False"),
        ({"land_mask": torch.ones(GRID)}, "No cell is left"),
        ({"mask": torch.ones(1, *GRID)}, r"shape \(height, width\)"),
        ({"mask": torch.ones(2, 2), "land_mask": coast()}, "one grid"),
        ({"weights": torch.full(GRID, math.nan)}, "must be finite"),
        ({"regions": [coast()]}, "a dict of name"),
        ({"regions": {"a": coast(), "b": torch.ones(3, 3)}}, r"regions\['b'\]` has shape \(3, 3\)"),
        ({"bootstrap": 10**6, "groups": 366, "leads": 93}, "1000001 replicates x 93 leads x 366 groups"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(ValueError, match=cause):
        stf.MSE(**options)


@pytest.mark.parametrize(
    ("options", "keywords", "cause"),
    [
        ({"layout": "BTHW"}, {}, "Set `layout=`"),
        ({"leads": 4}, {}, "has 3 leads, but `leads` has 4"),
        ({}, {"lead": 0}, "Pass `leads=`"),
        ({"leads": 4}, {"lead": 2}, "runs past the 4 leads"),
        ({"leads": 4}, {"lead": -1}, "at least 0"),
        ({"channels": ["u", "v"]}, {}, "`channels` is for 2 channels"),
        ({"denormalize": ([0, 1], 1)}, {}, "`denormalize` is for 2 channels"),
        ({"land_mask": coast().T}, {}, r"`land_mask` has shape \(48, 24\)"),
        ({"regions": {"sea": coast().T}}, {}, r"regions\['sea'\]` has shape"),
        ({}, {"mask": torch.ones(3, *GRID)}, "every axis of the target"),
        ({}, {"mask": torch.full(GRID, 0.5)}, "only True and False"),
        ({}, {"sample_weight": [1, 2, 3]}, r"must be \(2,\)"),
        ({}, {"sample_weight": [1, math.nan]}, "finite"),
        ({}, {"group": [0, 1]}, "needs `groups=`"),
        ({"groups": 2}, {}, "needs `group=`"),
        ({"groups": 2}, {"group": [0, 2]}, "out of range"),
        ({"groups": ["a", "b"]}, {"group": ["a", "c"]}, "out of range"),
        ({"groups": [1, 2]}, {"group": [0, 1]}, r"0 is not among `groups`, \[1, 2\]"),
        ({"groups": [1, 2]}, {"group": [1.5, math.nan]}, "1.5 is not among"),
        ({"groups": ["a", 5]}, {"group": [0, 5]}, "0 is not among"),
        ({"groups": [2019, 2020]}, {"group": torch.full((2,), 2019).bfloat16()}, "wider type"),
        ({"groups": 2}, {"group": [0.0, 1.0]}, "must hold integers"),
        ({"bootstrap": 5}, {}, "needs `sample_id=`"),
        ({"bootstrap": 5}, {"sample_id": [1]}, r"in shape \(2,\)"),
        ({"bootstrap": 10**5, "groups": 400}, {"sample_id": [0, 1], "group": [0, 1]}, "3 leads x 400 groups x 3 sums"),
    ],
)
def test_bad_updates(options, keywords, cause):
    metric = stf.MSE(**options)
    with pytest.raises(ValueError, match=cause):
        metric.update(*drifting_fields(2, 3), **keywords)
    assert not metric.metric_state


@pytest.mark.parametrize(
    ("preds", "cause"),
    [(torch.zeros(2, 1), "nothing is broadcast"), (torch.zeros(2, 3) * 1j, "complex"), (None, "real numbers")],
)
def test_bad_fields(preds, cause):
    with pytest.raises(ValueError, match=cause):
        stf.MSE(layout="BT").update(preds, torch.zeros(2, 3))


def test_a_default_that_is_spelled_out_still_merges():
    preds, target = drifting_fields(2, 2)
    west = halves()["west"]
    for plain, spelled in [
        (stf.rainnet.HRRE(), stf.rainnet.HRRE(pixel_size=4.0)),
        (stf.MeanCSI(data_range=1.0), stf.MeanCSI(data_range=1.0, pool=1)),
        (stf.MSE(regions={1: west}), stf.MSE(regions={np.int64(1): west})),
    ]:
        results = [scored(metric, preds, target).result() for metric in (plain, spelled)]
        assert_same(stf.merge(results).overall, plain.overall())


def test_positional_options_are_settings_too():
    class Scaled(stf.MAE):
        def __init__(self, factor, **options):
            super().__init__(**options)

    with pytest.raises(ValueError, match="`factor` is 1 in one and 2"):
        Scaled(1).merge_state(Scaled(2))


def test_an_option_under_another_name_says_which():
    with pytest.raises(ValueError, match="`max_val`"):
        stf.seaice.SSIMPerForecastDay(data_range=1.0)
