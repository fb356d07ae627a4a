"""When statistics compile, and that compiled code gives what eager code does."""

import math
import time
from functools import partial
from unittest import mock

import pytest
import torch

import stfmetrics as stf
from benchmarks import fields
from benchmarks.timing import extra_bytes
from stfmetrics.engine import builder, compiling, update
from stfmetrics.measure.regions import pieces_of
from tests.catalogue import FAMILIES, assert_same, coast, drifting_fields, family_with_data, is_compiled, scored


def new_metric(measure=lambda frames: frames.error.abs(), **options):
    """A metric whose statistic this process has never seen, though the cache may know its code."""

    class Total(stf.Statistic):
        def measure(self, frames):
            return {"total": frames.total(measure(frames)), "cells": frames.cells}

    class Mean(stf.BaseDailyMetric):
        def score(self, sums):
            return sums.total / sums.cells

    return Mean(Total(), **options)


@pytest.fixture
def builds(monkeypatch):
    spy = mock.Mock(side_effect=compiling.build)
    monkeypatch.setattr(compiling, "build", spy)
    return spy


@pytest.mark.parametrize("family", FAMILIES)
def test_every_metric_compiled_equals_eager(family, compiled, monkeypatch):
    suite, preds, target = family_with_data(family)
    for part in (slice(2), slice(2, 3), slice(3, 5)):
        suite.update(preds[part], target[part])
    assert is_compiled(suite)
    monkeypatch.setenv("STFMETRICS_COMPILE", "0")
    expected = scored(*family_with_data(family)).compute()
    for key, values in suite.compute().items():
        assert_same(values, expected[key])


@pytest.mark.xdist_group("one kernel")
class TestOneKernel:
    def test_by_default_it_is_built_in_the_background_and_is_there_for_the_next_run(self, monkeypatch, builds):
        monkeypatch.delenv("STFMETRICS_COMPILE")
        monkeypatch.setattr(compiling, "uses_every_core", lambda: False)
        monkeypatch.setattr(compiling, "_WORK_BEFORE_BUILD", 2e-3)
        # Code that no cache can have.
        nonce = time.time()
        preds, target = drifting_fields(4, 2)
        metric = scored(new_metric(lambda frames: frames.error.abs().clamp(max=nonce)), preds, target)
        assert not builds.called
        for updates in range(3000):  # noqa: B007
            if is_compiled(scored(metric, preds, target)):
                break
            time.sleep(0.1 * builds.called)
        assert 10 < updates < 2999 and builds.call_count == 1
        again = scored(new_metric(lambda frames: frames.error.abs().clamp(max=nonce)), preds, target)
        assert is_compiled(again) and builds.call_count == 1
        for one in (metric, again):
            assert_same(one.compute(), (preds - target).abs().mean((0, 2, 3, 4)))

    def test_a_first_batch_scored_against_itself_does_not_fool_the_trace(self, compiled):
        preds, target = drifting_fields(2, 2)
        metric = new_metric()
        assert not metric(target, target).any()
        assert_same(metric(preds, target), (preds - target).abs().mean((0, 2, 3, 4)))

    def test_any_grad_mode_layout_and_batch_size(self, compiled):
        preds, target = drifting_fields(7, 2)
        metric = new_metric(layout="BTHW")
        modes = [torch.inference_mode, torch.enable_grad, torch.no_grad, torch.enable_grad, torch.inference_mode]
        for mode, part in zip(modes, [slice(2), slice(2, 4), slice(4, 5), slice(5, 6), slice(6, 7)], strict=True):
            with mode():
                metric.update(preds[part, :, 0].clone().requires_grad_(part.start == 5), target[part, :, 0])
        assert is_compiled(metric)
        assert_same(metric.compute(), (preds - target).abs().mean((0, 2, 3, 4)))

    def test_the_shortcut_follows_resets_copies_and_merges(self, compiled):
        target, metric = drifting_fields(2, 2)[1], new_metric()
        for _ in range(3):
            metric.update(target + 1, target)
        copy, before = metric.clone(), metric.result()
        metric.reset()
        for _ in range(3):
            metric.update(target + 2, target)
            copy.update(target + 5, target)
        metric.merge_state(copy)
        metric.update(target + 6, target)
        assert metric.statistic_set.shortcuts
        assert_same([before.overall, copy.overall(), metric.overall()], [1, 3, (3 * 2 + 3 + 3 * 5 + 6) / 10])

    def test_an_ensemble_of_one_member(self, compiled):
        members, target = drifting_fields(2, 2, members=1)
        metric = new_metric(layout="BMTCHW", members="each")
        for _ in range(3):
            metric.update(members, target)
        assert_same(metric.compute(), (members[:, 0] - target).abs().mean((0, 2, 3, 4)))

    def test_deterministic_runs_ignore_the_cache_and_the_clock(self, compiled, monkeypatch, request):
        batch = drifting_fields(2, 2)
        assert is_compiled(scored(new_metric(), *batch))
        monkeypatch.delenv("STFMETRICS_COMPILE")
        monkeypatch.setattr(compiling, "_WORK_BEFORE_COSTLY_BUILD", 2e-3)
        request.addfinalizer(lambda: torch.use_deterministic_algorithms(False))
        torch.use_deterministic_algorithms(True)
        first, second = ([is_compiled(scored(one, *batch)) for _ in range(60)] for one in (new_metric(), new_metric()))
        assert first == second and first[:5] == [False] * 5 and first[-1]

    def test_code_that_disagrees_with_the_eager_function_is_dropped(self, monkeypatch, complaints):
        monkeypatch.setenv("STFMETRICS_COMPILE", "1")
        load = builder.load_package

        def blind_to_gaps(path):
            return lambda inputs: load(path)([values.nan_to_num() for values in inputs[:2]] + inputs[2:])

        monkeypatch.setattr(builder, "load_package", blind_to_gaps)
        metric = scored(new_metric(), *drifting_fields(2, 2))
        assert not is_compiled(metric)
        assert ["disagrees" in line for line in complaints()] == [True]
        assert_same(metric.compute(), torch.sub(*drifting_fields(2, 2)).abs().mean((0, 2, 3, 4)))

    def test_a_private_name_that_torch_has_dropped(self, monkeypatch, complaints):
        monkeypatch.setenv("STFMETRICS_COMPILE", "1")
        monkeypatch.delattr(torch._C, "_aoti")
        preds, target = drifting_fields(2, 2)
        assert_same(new_metric()(preds, target), (preds - target).abs().mean((0, 2, 3, 4)))
        assert len(complaints()) == 1


def job_of(metric, *batch, **keywords):
    jobs = []

    def note(job):
        jobs.append(job)
        raise LookupError("only noting the job")

    with mock.patch.object(compiling, "package_path", side_effect=note), mock.patch.dict(update._plans, clear=True):
        metric.update(*batch, **keywords)
    return jobs


def test_other_masks_thresholds_and_batch_sizes_need_no_new_build(monkeypatch):
    monkeypatch.setenv("STFMETRICS_COMPILE", "1")

    def job(samples, land=None, thresholds=(0.3, 0.6), windows=5):
        suite = stf.presets.nowcast(land_mask=coast() if land is None else land, thresholds=thresholds, windows=windows)
        return job_of(suite, *drifting_fields(samples, 2))

    assert len(job(4)) == 1
    assert job(3) == job(1, land=~coast()) == job(9, thresholds=(-1, 7)) != job(3, windows=7)


def test_a_statistic_whose_code_changed_gets_other_code(monkeypatch):
    monkeypatch.setenv("STFMETRICS_COMPILE", "1")
    first, same, changed = (
        job_of(new_metric(lambda frames, power=power: frames.error**power), *drifting_fields(2, 2))
        for power in (2, 2, 4)
    )
    assert first == same != changed


@pytest.mark.parametrize(
    "read", [lambda x: x.max().item(), lambda x: x.numpy().max(), lambda x: max(x.flatten().tolist())]
)
def test_a_statistic_that_reads_values_on_the_host_stays_eager(read, monkeypatch, complaints):
    monkeypatch.setenv("STFMETRICS_COMPILE", "1")
    metric = new_metric(lambda frames: frames.preds * 0 + read(frames.preds))
    assert [metric(*[torch.full((1, 1, 1, 2, 2), value)] * 2).item() for value in (1.0, 2.0)] == [1, 2]
    assert ["compilable = False" in line for line in complaints()] == [True]


def test_a_statistics_parameters_are_read_anew_and_keep_no_graph(monkeypatch):
    monkeypatch.setenv("STFMETRICS_COMPILE", "1")
    gain, target = torch.nn.Parameter(torch.ones(())), drifting_fields(2, 2)[1]
    metric = new_metric(lambda frames: 2 * gain * frames.error, per_lead=False)
    assert_same(metric(target + 1, target), 2)
    gain.data = torch.tensor(3.0, dtype=torch.float64)
    assert_same(scored(metric, target + 1, target).compute(), 4)
    assert not is_compiled(metric) and not metric.compute().requires_grad


def test_update_inside_a_function_that_the_user_compiled():
    preds, target = drifting_fields(2, 2)
    metric = stf.MAE()
    torch.compile(lambda x: metric.update(2 * x, target), backend="eager")(preds)
    assert_same(metric.compute(), stf.MAE()(2 * preds, target))


def test_an_unknown_mode(monkeypatch):
    monkeypatch.setenv("STFMETRICS_COMPILE", "yes")
    with pytest.raises(ValueError, match="STFMETRICS_COMPILE is 'yes'"):
        stf.MSE().update(*drifting_fields(1, 1))


def test_a_deep_sorting_network(compiled):
    members, target = fields.images(40, 1, 1, 256, 256, members=17)
    assert extra_bytes(partial(scored(stf.CRPS(), members, target).update, members, target), target.device) <= 64e6
    members, target = members[:1], target[:1]
    pairs = (members[:, None] - members[:, :, None]).abs().double().mean()
    assert_same(
        stf.CRPS(per_lead=False)(members, target), (members - target[:, None]).abs().double().mean() - pairs / 2
    )


def test_bytes_keep_their_ties_when_compiled(compiled):
    values = torch.arange(256, dtype=torch.uint8).view(1, 1, 1, 16, 16)
    for scaled, threshold in ((values, 219), ((values / 255).half(), 219 / 255)):
        assert stf.POD(thresholds=threshold)(scaled, torch.full_like(scaled, 255)) == (255 - 219) / 256


def test_regions_groups_and_replicates_equal_separate_runs(each_mode, monkeypatch):
    preds, target = drifting_fields(4, 2, (20, 144))
    target[..., 3, 5] = math.nan
    regions, builds = fields.sectors(3, 20, 144), {"mae": stf.MAE, "centroid": stf.CentroidError}
    suite = stf.Suite({key: build(regions=regions, groups=2, bootstrap=5) for key, build in builds.items()})
    assert pieces_of(suite["mae"].setup.cells.regions, *target.shape[-2:]).length < 144
    found = suite(preds, target, group=[1, 0, 1, 1], sample_id=range(4), sample_weight=[1, 1, 1, 0])
    monkeypatch.setenv("STFMETRICS_COMPILE", "0")
    for key, build in builds.items():
        expected = [build(mask=one)(preds[::2], target[::2]) for one in regions.values()]
        assert_same(found[key][:, 1], torch.stack(expected, -1))


def test_the_path_of_an_accelerator_compiles_in_this_process(compiled, monkeypatch, builds):
    monkeypatch.setattr("stfmetrics.engine.inputs.Batch.on_cpu", False)
    preds, target = drifting_fields(7, 2)
    metric = new_metric(lambda frames: frames.error.abs() * torch.tensor(2.0))
    for mode, part in [
        (torch.inference_mode, slice(4)),
        (torch.enable_grad, slice(4, 5)),
        (torch.no_grad, slice(5, 7)),
    ]:
        with mode():
            metric.update(preds[part], target[part])
    assert is_compiled(metric) and not builds.called
    assert_same(metric.compute(), 2 * (preds - target).abs().mean((0, 2, 3, 4)))


def test_the_total_of_a_map_of_another_size_is_refused():
    with pytest.raises(ValueError, match=r"\(N, 24, 48\).*6, 12"):
        new_metric(lambda frames: frames.error[:, ::4, ::4]).update(*drifting_fields(1, 1))


def test_a_statistic_that_uses_the_count_of_frames_stays_eager(monkeypatch, complaints):
    monkeypatch.setenv("STFMETRICS_COMPILE", "1")
    preds, target = drifting_fields(3, 2)
    metric = new_metric(lambda frames: frames.error.abs().reshape(len(frames.error), 24, 48))
    assert_same(metric(preds, target), (preds - target).abs().mean((0, 2, 3, 4)))
    assert not is_compiled(metric) and len(complaints()) == 1
