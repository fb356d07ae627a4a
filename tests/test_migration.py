"""What each release saved opens and merges, and keys outlive changes to the code."""

import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import stfmetrics as stf
from stfmetrics.core import migration
from stfmetrics.core.keys import key_of
from stfmetrics.metrics.reliability import Votes
from tests import saved_cases
from tests.catalogue import assert_same, drifting_fields, halves, scored
from tests.saved_cases import CASES, as_then, fed

ARCHIVES = sorted(Path(__file__).with_name("saved").glob("every-metric-*.zip"))


def read(archive, entry, folder):
    with zipfile.ZipFile(archive) as files:
        return Path(files.extract(entry, folder))


def assert_same_values(actual, expected):
    assert list(actual.scores) == list(expected.scores) and actual.axes == expected.axes
    for ours, theirs in zip(actual.scores.values(), expected.scores.values(), strict=True):
        assert theirs.overall.isfinite().any()
        for pair in zip(*([s.per_lead, s.overall, *(s.replicates or ())] for s in (ours, theirs)), strict=True):
            assert_same(*pair, 1e-5)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", CASES)
def test_every_saved_result_and_checkpoint_opens_and_merges(name, tmp_path):
    first, rest, whole = (fed(as_then(name), name, part).result() for part in (range(3), range(3, 5), range(5)))
    archives = [path for path in ARCHIVES if f"{name}.result" in zipfile.ZipFile(path).namelist()]
    assert archives
    for archive in archives:
        old = stf.load(read(archive, f"{name}.result", tmp_path))
        assert_same_values(old, first)
        old.save(tmp_path / "again")
        assert_same_values(stf.merge([stf.load(tmp_path / "again"), rest]), whole)
        assert_same_values(stf.merge([rest, old]), whole)
        metric = as_then(name)
        metric.load_state_dict(safetensors.torch.load_file(read(archive, f"{name}.checkpoint", tmp_path)))
        assert_same_values(fed(metric, name, range(3, 5)).result(), whole)


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.stem)
@pytest.mark.parametrize(
    ("name", "change"),
    [("CSI", {"inclusive": True}), ("split", {"seed": 4}), ("pixels", {"clip": False}), ("own", {"delta": 0.2})],
)
def test_a_checkpoint_of_other_settings_is_refused(archive, name, change, tmp_path):
    metric = fed(saved_cases.build(name, **change), name, range(2))
    before = metric.compute()
    with pytest.raises(ValueError, match="different settings"):
        metric.load_state_dict(safetensors.torch.load_file(read(archive, f"{name}.checkpoint", tmp_path)))
    assert_same(metric.compute(), before)


def test_an_unknown_class_of_format_1_survives_being_saved_again(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(saved_cases.Own, "__module__", "another_package")
        unknown = stf.load(read(ARCHIVES[0], "own.result", tmp_path))
    unknown.save(tmp_path / "again")
    assert_same_values(stf.merge([stf.load(tmp_path / "again")]), fed(as_then("own"), "own", range(3)).result())


def test_a_key_outlives_a_new_name_a_new_setting_and_a_new_option(tmp_path):
    class Renamed(stf.Statistic, name="Huber"):
        delta: float
        power: int = 1
        measure = saved_cases.Huber.measure

    setup = stf.MAE().setup.describe()
    assert key_of(Renamed(1), setup | {"later": None}) == key_of(saved_cases.Huber(1.0), setup)
    assert key_of(Renamed(1, power=2), setup) != key_of(Renamed(1), setup) != key_of(Renamed(1), setup | {"later": 0})
    for archive in ARCHIVES:
        metric = Mean(Renamed(0.1), **saved_cases.SPLIT)
        metric.load_state_dict(safetensors.torch.load_file(read(archive, "own.checkpoint", tmp_path)))
        assert_same(metric.compute(), fed(as_then("own"), "own", range(3)).compute())


class Mean(stf.BaseDailyMetric):
    def score(self, sums):
        return sums.loss / sums.cells


class Applied(stf.Statistic):
    function: object

    def measure(self, frames):
        return {"loss": frames.total(self.function(frames.error)), "cells": frames.cells}


def test_functions_and_networks_as_settings_have_keys_of_their_own():
    def times(factor):
        return lambda x: factor * x

    functions = [torch.abs, torch.square, times(2), times(3), lambda x: x + 1, *(torch.nn.PReLU(1, a) for a in (0, 1))]
    assert len({key_of(Applied(function)) for function in functions}) == len(functions)
    assert key_of(Applied(times(2))) == key_of(Applied(times(2)))
    with pytest.raises(ValueError, match="Two different statistics"):
        stf.Suite({"a": Mean(Applied(times(2))), "b": Mean(Applied(times(2)))})


def test_a_derived_statistic_and_an_added_check_take_old_states(tmp_path, monkeypatch):
    class Events(stf.Statistic, name="test_events"):
        thresholds: tuple
        inclusive: bool
        uses_members = True

        def measure(self, frames):
            return count_events(self, stf.Sums(Votes(self.thresholds, self.inclusive).measure(frames)))

    class Highest(stf.Statistic, name="test_highest"):
        def measure(self, frames):
            return {"cells": frames.cells, "high": frames.highest(frames.target)}

    def count_events(_, votes):
        return {"loss": votes.with_event.sum(-1), "cells": (votes.with_event + votes.without_event).sum(-1)}

    monkeypatch.setitem(migration.DERIVED, "test_events", migration.Derived("votes", count_events))
    monkeypatch.setitem(migration.ADDED, "test_highest", migration.Added(("cells",), ("high",)))
    for archive in ARCHIVES:
        metric, whole = (Mean(Events((0.3, 0.6), False), Highest(), layout="BMTCHW") for _ in range(2))
        metric.load_state_dict(safetensors.torch.load_file(read(archive, "Reliability.checkpoint", tmp_path)))
        assert_same(fed(metric, "Reliability", range(3, 5)).compute(), fed(whole, "Reliability", range(5)).compute())


def named_sums(order):
    class Named(stf.Statistic, name="named"):
        def measure(self, frames):
            sums = {"loss": frames.total(frames.error.abs()), "cells": frames.cells}
            peaks = {"high": frames.highest(frames.target), "low": frames.lowest(frames.target)}
            return dict(list((sums | peaks).items())[::order])

    class Shifted(stf.BaseDailyMetric):
        def score(self, sums):
            return sums.loss / sums.cells + sums.high + 10 * sums.low

    return Shifted(Named(), regions=dict(list(halves().items())[::order]))


@pytest.mark.parametrize("way", ["metric", "metric_state", "checkpoint", "result"])
def test_sums_peaks_and_regions_in_another_order(way):
    preds, target = (3 * x + 1 for x in drifting_fields(4, 2))
    ours, theirs = named_sums(1), scored(named_sums(-1), preds[2:], target[2:])
    if way == "checkpoint":
        theirs.persistent(True)
        ours.load_state_dict(theirs.state_dict())
    ours.update(preds[:2], target[:2])
    if way.startswith("metric"):
        ours.merge_state(theirs if way == "metric" else theirs.metric_state)
    result = stf.merge([ours.result(), theirs.result()]) if way == "result" else ours.result()
    assert result.axes["region"] == ("west", "south")
    errors = (preds - target).abs()[:, :, 0]
    means = np.stack([errors[..., region].mean((0, 2)) for region in halves().values()], 1)
    assert_same(result.per_lead, means + float(target.max() - 10 * target.min()))


def test_sums_of_other_names_are_refused_and_nothing_is_added():
    class Other(stf.Statistic, name="Huber"):
        delta: float

        def measure(self, frames):
            return {"size": frames.total(frames.error), "cells": frames.cells}

    metric = scored(Mean(saved_cases.Huber(1.0)), *drifting_fields(2, 2))
    before = metric.compute()
    with pytest.raises(ValueError, match="different sums"):
        metric.merge_state(scored(Mean(Other(1.0)), *drifting_fields(2, 2, seed=1)))
    assert_same(metric.compute(), before)


@pytest.mark.parametrize("name", ["RMSE", "CSI", "SSIM", "Correlation", "CRPS", "Wasserstein", "nowcast"])
def test_a_result_of_format_1_compares_only_with_its_like(name, tmp_path):
    old = stf.load(read(ARCHIVES[0], f"{name}.result", tmp_path))
    skills = stf.skill(fed(as_then(name), name, range(3)).result(), old, overall=True)
    assert max(x.abs().max() for x in (skills.values() if isinstance(skills, dict) else [skills])) < 1e-4
    masked = as_then(name)
    masked.update = partial(masked.update, mask=~saved_cases.LAND)
    for other, cause in [(fed(masked, name, range(3)), "cells"), (fed(as_then(name), name, range(4)), "samples")]:
        with pytest.raises(ValueError, match=f"different {cause}"):
            stf.skill(other.result(), old)
