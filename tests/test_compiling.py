"""When a statistic compiles, and what an update may allocate."""

import logging
import math
import os
import subprocess
import sys
from functools import partial
from unittest import mock

import pytest
import torch

import stfmetrics as stf
from benchmarks import fields
from benchmarks.timing import extra_bytes
from stfmetrics.engine import kernel
from stfmetrics.measure.maps import stored
from stfmetrics.metrics.errors import Errors
from tests.catalogue import CASES, assert_same, drifting_fields, scored


def new_metric(measure=lambda frames: frames.error.abs()):
    """A metric whose statistic this process has never seen."""

    class Total(stf.Statistic):
        def measure(self, frames):
            return {"total": frames.total(measure(frames)), "cells": frames.cells}

    class Mean(stf.BaseDailyMetric):
        def score(self, sums):
            return sums.total / sums.cells

    return Mean(Total())


def times_compiled(metric):
    return kernel.compilations[metric.sweep.runs[0]]


def test_by_default_it_compiles_once_enough_work_was_seen(monkeypatch):
    monkeypatch.delenv("STFMETRICS_COMPILE")
    monkeypatch.setattr(kernel, "_WORK_BEFORE_COMPILING", 1e-3)
    preds, target = drifting_fields(4, 2)
    metric, seen = new_metric(), []
    for _ in range(40):
        seen.append(times_compiled(scored(metric, preds, target)))
    assert seen[:5] == [0] * 5 and seen[-1] == 1
    assert_same(metric.compute(), stf.MAE()(preds, target))


def test_other_batch_sizes_and_gaps_reuse_what_was_compiled(monkeypatch):
    monkeypatch.setenv("STFMETRICS_COMPILE", "1")
    preds, target = drifting_fields(12, 2)
    target[0, 0, 0, 0, 0] = math.nan
    metric = new_metric()
    for part in (slice(4), slice(4, 11), slice(11, 12)):
        metric.update(preds[part], target[part])
    assert times_compiled(metric) == 1
    assert_same(metric.compute(), (preds - target).abs().double().nanmean((0, 2, 3, 4)))


def test_a_first_batch_scored_against_itself_does_not_fool_the_trace(monkeypatch):
    monkeypatch.setenv("STFMETRICS_COMPILE", "1")
    preds, target = drifting_fields(2, 2)
    metric = new_metric()
    assert not metric(target, target).any()
    assert_same(metric(preds, target), (preds - target).abs().mean((0, 2, 3, 4)))


def test_many_grids_do_not_compile_without_end(monkeypatch):
    monkeypatch.setenv("STFMETRICS_COMPILE", "1")
    monkeypatch.setattr(kernel, "_MOST_COMPILATIONS", 2)
    metric = new_metric()
    for size in range(4, 10):
        metric.update(*drifting_fields(1, 2, (size, size)))
    assert times_compiled(metric) == 2


def test_a_statistic_that_reads_values_on_the_host_stays_eager(monkeypatch, caplog):
    monkeypatch.setenv("STFMETRICS_COMPILE", "1")
    metric = new_metric(lambda frames: frames.preds * 0 + frames.preds.max().item())
    with caplog.at_level(logging.WARNING, "stfmetrics"):
        assert [metric(*[torch.full((1, 1, 1, 2, 2), value)] * 2).item() for value in (1.0, 2.0)] == [1, 2]
    assert len(caplog.records) == 1


def test_a_statistic_that_fails_to_compile_leaves_the_others_compiled(monkeypatch):
    monkeypatch.setenv("STFMETRICS_COMPILE", "1")
    # The compiler refuses to write through a strided view.
    failing, sound = (
        new_metric(lambda frames: stored(frames.error.flatten()).view_as(frames.error).abs_()),
        new_metric(),
    )
    for metric in (failing, sound):
        metric.update(*drifting_fields(1, 2))
    assert (times_compiled(failing), times_compiled(sound)) == (0, 1)


def test_with_no_compiler_it_stays_eager_and_logs_one_line(tmp_path):
    code = "import torch, stfmetrics as s; x = torch.ones(2, 1, 1, 4, 4)\n"
    code += "print(s.MAE()(x, 3 * x).item(), s.CSI(thresholds=0)(x, x).item())"
    variables = os.environ | {
        "CXX": str(tmp_path / "none"),
        "STFMETRICS_COMPILE": "1",
        "TORCHINDUCTOR_CACHE_DIR": str(tmp_path),
    }
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=variables, check=True)
    assert run.stdout.split() == ["2.0", "1.0"]
    assert len(run.stderr.splitlines()) == 1 and "stays eager" in run.stderr


def test_update_inside_a_function_that_the_user_compiled():
    preds, target = drifting_fields(2, 2)
    metric = stf.MAE()
    torch.compile(lambda x: metric.update(2 * x, target), backend="eager")(preds)
    assert_same(metric.compute(), stf.MAE()(2 * preds, target))


def test_an_unknown_mode(monkeypatch):
    monkeypatch.setenv("STFMETRICS_COMPILE", "yes")
    with pytest.raises(ValueError, match="STFMETRICS_COMPILE is 'yes'"):
        stf.MSE().update(*drifting_fields(1, 1))


@pytest.mark.parametrize("case", [case for case in CASES if "Nino" not in str(case)], ids=str)
@pytest.mark.parametrize("shape", [(1, 3, 1, 721, 1440), (2, 6, 1, 384, 384)], ids=str)
def test_extra_memory_stays_within_64_megabytes(case, shape, monkeypatch):
    # As with many threads, where only the memory bounds a tile.
    monkeypatch.setattr(torch, "get_num_threads", lambda: 256)
    preds, target = fields.images(*shape, members=3 if case.is_ensemble else None)
    target[..., 0, 0] = math.nan
    assert extra_bytes(partial(case.build().update, preds, target), preds.device) <= 64e6


@pytest.mark.parametrize(
    "metric",
    [
        stf.FSS(thresholds=torch.linspace(0, 1, 8), windows=range(1, 200, 12)),
        stf.CSI(thresholds=torch.linspace(0, 1, 200)),
        stf.presets.sea_ice(regions=fields.sectors(30, 384, 384)),
    ],
    ids=["fss", "csi", "regions"],
)
def test_extra_memory_does_not_grow_with_the_options(metric):
    preds, target = fields.images(1, 4, 1, 384, 384)
    metric.update(preds, target)
    assert extra_bytes(partial(metric.update, preds, target), preds.device) <= 64e6


@pytest.mark.parametrize("thresholds", [2, 40])
def test_compiled_memory_stays_within_64_megabytes(thresholds, monkeypatch):
    monkeypatch.setenv("STFMETRICS_COMPILE", "1")
    monkeypatch.setattr(torch, "get_num_threads", lambda: 256)
    batch = fields.images(1, 24, 1, 500, 500)
    metric = scored(stf.FSS(thresholds=torch.linspace(0.3, 0.6, thresholds), windows=5), *batch)
    assert extra_bytes(partial(metric.update, *batch), batch[0].device) <= 64e6
    assert times_compiled(metric) == (thresholds == 2)


def test_an_accelerator_gets_larger_tiles_than_a_cpu(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    batch = torch.zeros(1).expand(64, 12, 1, 384, 384)
    with mock.patch.object(Errors, "measure", autospec=True, side_effect=Errors.measure) as measure:
        stf.MSE().update(*[torch.empty(batch.shape, device="meta")] * 2)
        on_accelerator = measure.call_args.args[1].count
        stf.MSE().update(batch, batch)
    assert on_accelerator >= 20 * measure.call_args.args[1].count


def test_bytes_keep_their_ties_when_compiled(monkeypatch):
    monkeypatch.setenv("STFMETRICS_COMPILE", "1")
    values = torch.arange(256, dtype=torch.uint8).view(1, 1, 1, 16, 16)
    for scaled, threshold in ((values, 219), ((values / 255).half(), 219 / 255)):
        assert stf.POD(thresholds=threshold)(scaled, torch.full_like(scaled, 255)) == (255 - 219) / 256


@pytest.mark.parametrize("mode", ["0", "1"], ids=["eager", "compiled"])
def test_regions_cut_into_strips_equal_separate_runs(mode, monkeypatch):
    preds, target = drifting_fields(2, 2, (20, 144))
    regions = fields.sectors(3, 20, 144)
    builds = {"mae": stf.MAE, "centroid": stf.CentroidError}
    expected = {key: [build(mask=one)(preds, target) for one in regions.values()] for key, build in builds.items()}
    monkeypatch.setenv("STFMETRICS_COMPILE", mode)
    suite = stf.Suite({key: build(regions=regions) for key, build in builds.items()})
    assert suite["mae"].setup.cells.regions.pieces.shape[1] < 144
    for key, values in suite(preds, target).items():
        assert_same(values, torch.stack(expected[key], -1))
