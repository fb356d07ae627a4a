"""Metrics inside torchmetrics' wrappers and collections, and their checkpoints."""

import copy
import pickle

import pytest
import torch
from torchmetrics import MeanAbsoluteError, MetricCollection, wrappers

import stfmetrics as stf
from tests.catalogue import assert_same, drifting_fields, scored

TRUTH = drifting_fields(4, 2, channels=3)[1].double()


def mae(**options):
    return stf.MAE(per_lead=False, **options)


def shifted(metric, *shifts, way="update"):
    for shift in shifts:
        getattr(metric, way)(TRUTH + shift, TRUTH)
    return metric


@pytest.mark.parametrize("way", ["update", "forward"])
def test_a_running_window(way):
    running = shifted(wrappers.Running(mae(), window=2), 9, way=way)
    assert_same(running.compute(), 9)
    for same in (shifted(running, 1, 3, way=way), running.clone(), pickle.loads(pickle.dumps(running))):
        assert_same(same.compute(), 2)
        assert_same(shifted(same.to(torch.float16), 7, way=way).compute(), 5)
    running.persistent(True)
    restored = wrappers.Running(mae(), window=2)
    restored.load_state_dict(running.state_dict())
    assert_same(restored.compute(), 5)
    running.reset()
    assert_same(shifted(running, 4, way=way).compute(), 4)


def test_a_running_window_of_sums_about_peaks():
    preds, target = (x.double() + 1e6 + torch.arange(3).view(3, 1, 1, 1, 1) for x in drifting_fields(3, 2))
    running = wrappers.Running(stf.Correlation(), window=2)
    for sample in range(3):
        running.update(preds[sample, None], target[sample, None])
    assert_same(running.cpu().compute(), stf.Correlation()(preds[1:], target[1:]))


def test_running_windows_in_a_collection():
    members = {"mae": mae(), "mse": stf.MSE(per_lead=False), "scaled": mae(denormalize=(0, 10))}
    collection = MetricCollection({key: wrappers.Running(metric, window=2) for key, metric in members.items()})
    assert_same(list(shifted(collection, 0, 1, 3).compute().values()), [2, 5, 20])


@pytest.mark.parametrize("way", ["update", "forward"])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda make: wrappers.BootStrapper(make(), 4, sampling_strategy="multinomial"),
        lambda make: wrappers.MinMaxMetric(make()),
        lambda make: wrappers.MultioutputWrapper(make(), 3, output_dim=2, squeeze_outputs=False),
        lambda make: wrappers.LambdaInputTransformer(make(), transform_pred=torch.square),
        lambda make: 2 * make() + make() ** 2,
    ],
    ids=["BootStrapper", "MinMaxMetric", "MultioutputWrapper", "LambdaInputTransformer", "arithmetic"],
)
def test_a_wrapper_gives_what_it_does_for_torchmetrics_own(wrap, way):
    def values(make):
        torch.manual_seed(0)
        wrapper = wrap(make)
        shifted(wrapper, 9).reset()
        return shifted(wrapper, torch.arange(4).view(4, 1, 1, 1, 1), 3, way=way).clone().compute()

    torch.testing.assert_close(values(mae), values(MeanAbsoluteError), check_dtype=False)


def test_a_tracker_of_a_suite_and_of_its_member():
    suite = stf.presets.basic(only=["mae", "rmse"], per_lead=False)
    whole, member = wrappers.MetricTracker(suite), wrappers.MetricTracker(suite["mae"])
    for tracker in (whole, member):
        for shift in (3, 1, 2):
            tracker.increment()
            shifted(tracker, shift)
    assert whole.best_metric() == pytest.approx({"mae": 1, "rmse": 1})
    assert_same(member.compute_all(), [3, 1, 2])


def test_classwise_and_multitask():
    classwise = wrappers.ClasswiseWrapper(mae(per_channel=True), labels=list("uvw"))
    collection = shifted(MetricCollection([classwise, stf.MSE(per_lead=False, per_channel=True)]), 1)
    values = shifted(copy.deepcopy(collection).to(torch.float16), torch.tensor([1, 3, 5]).view(3, 1, 1)).compute()
    assert_same([values[f"mae_{name}"] for name in "uvw"], [1, 2, 3])
    tasks = wrappers.MultitaskWrapper({"one": mae(), "suite": stf.Suite([stf.MSE(per_lead=False)])})
    tasks.update({"one": TRUTH + 1, "suite": TRUTH + 2}, {"one": TRUTH, "suite": TRUTH})
    assert_same([tasks.compute()["one"], tasks.compute()["suite"]["MSE"]], [1, 4])


@pytest.mark.parametrize("way", ["update", "forward"])
@pytest.mark.parametrize("given", [lambda s: [s], lambda s: {"a": s}, lambda s: s], ids=["list", "dict", "alone"])
def test_a_suite_inside_a_collection(given, way):
    suite = stf.presets.basic(only=["mae", "rmse"], per_lead=False)
    collection = MetricCollection(given(suite))
    collection.reset()
    shifted(shifted(shifted(collection, 1, way=way), 1), 7, way=way)
    shifted(suite, 7)
    for whole in (collection, collection.clone(), suite, suite.clone()):
        assert_same(list(whole.compute().values()), [4, 5])
    shifted(suite["mae"], 1)
    with pytest.raises(ValueError, match="different batches"):
        suite.result()


def test_a_collection_keeps_apart_histories_that_are_only_close():
    collection = MetricCollection({"a": shifted(mae(), 1e-13), "b": shifted(mae(), 3e-13)})
    values = shifted(collection, 0, 0, 0).compute()
    assert values["b"] / values["a"] == pytest.approx(3, rel=0.01)


def test_a_compute_group_of_different_statistics_is_refused():
    collection = MetricCollection({"a": stf.CSI(thresholds=1), "b": stf.CSI(thresholds=2)}, compute_groups=[["a", "b"]])
    with pytest.raises(ValueError, match="different settings"):
        shifted(collection, 1)


@pytest.mark.parametrize("build", [mae, lambda: stf.presets.basic(only=["mae", "rmse"], per_lead=False)])
def test_loading_an_empty_state_empties_and_loading_none_does_not(build):
    def first(metric):
        return next(iter(values.values())) if isinstance(values := metric.compute(), dict) else values

    saved, metric = build(), shifted(build(), 5)
    metric.load_state_dict(saved.state_dict())
    assert_same(first(metric), 5)
    saved.persistent(True)
    metric.load_state_dict(saved.state_dict())
    assert_same(first(shifted(metric, 1)), 1)


def test_a_suite_loads_all_its_members_or_none():
    saved = shifted(stf.Suite({"mae": mae(), "csi": stf.CSI(thresholds=1)}), 1)
    saved.persistent(True)
    suite = shifted(stf.Suite({"mae": mae(), "csi": stf.CSI(thresholds=2)}), 5)
    with pytest.raises(ValueError, match="different settings"):
        suite.load_state_dict(saved.state_dict())
    with pytest.raises(ValueError, match="one member of a Suite"):
        suite["mae"].load_state_dict(saved["mae"].state_dict())
    assert_same(suite.compute()["mae"], 5)


def test_one_metric_under_two_keys_of_a_suite():
    metric = mae()
    assert_same(list(scored(stf.Suite({"a": metric, "b": metric}), TRUTH + 2, TRUTH).compute().values()), [2, 2])
