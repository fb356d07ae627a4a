"""What an update may allocate."""

import math
from functools import partial
from unittest import mock

import pytest
import torch

import stfmetrics as stf
from benchmarks import fields
from benchmarks.timing import extra_bytes
from stfmetrics.metrics.errors import Errors
from tests.catalogue import CASES, assert_same, drifting_fields, is_compiled, scored


@pytest.mark.parametrize("case", [case for case in CASES if "Nino" not in str(case)], ids=str)
@pytest.mark.parametrize("shape", [(1, 3, 1, 721, 1440), (2, 6, 1, 384, 384)], ids=str)
def test_extra_memory_stays_within_64_megabytes(case, shape, monkeypatch):
    # As with many threads, where only the memory bounds a tile.
    monkeypatch.setattr(torch, "get_num_threads", lambda: 256)
    preds, target = fields.images(*shape[:2], case.channels, *shape[3:], members=3 if case.is_ensemble else None)
    options = {"lat": torch.linspace(-90, 90, shape[3]), "lon": torch.arange(shape[4]) * 360 / shape[4]}
    metric = case.build(**options if case.cls is stf.weather.ZonalSpectrum else {})
    target[..., 0, 0] = math.nan
    assert extra_bytes(partial(metric.update, preds, target), preds.device) <= 64e6


@pytest.mark.parametrize(
    "build",
    [
        lambda: stf.FSS(thresholds=torch.linspace(0, 1, 8), windows=range(1, 200, 12)),
        lambda: stf.CSI(thresholds=torch.linspace(0, 1, 200)),
        lambda: stf.presets.sea_ice(regions=fields.sectors(30, 384, 384)),
        lambda: stf.CSI(thresholds=0.5, pool=4, regions=fields.sectors(120, 384, 384)),
        lambda: stf.Wasserstein(bins=torch.linspace(0, 1, 11), regions=fields.sectors(120, 384, 384)),
    ],
    ids=["fss", "csi", "regions", "pooled regions", "histograms of regions"],
)
def test_extra_memory_does_not_grow_with_the_options(build):
    preds, target = fields.images(1, 4, 1, 384, 384)
    metric = scored(build(), preds, target)
    assert extra_bytes(partial(metric.update, preds, target), preds.device) <= 64e6


def test_the_members_of_a_suite_keep_one_copy_of_their_regions():
    suite = stf.presets.nowcast(regions=fields.sectors(5, 64, 64))
    assert len({member.setup.cells.regions.masks.values.data_ptr() for member in suite.members.values()}) == 1


@pytest.mark.parametrize("thresholds", [2, 40])
def test_compiled_memory_stays_within_64_megabytes(thresholds, compiled, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 256)
    batch = fields.images(1, 24, 1, 500, 500)
    metric = scored(stf.FSS(thresholds=torch.linspace(0.3, 0.6, thresholds), windows=5), *batch)
    assert extra_bytes(partial(metric.update, *batch), batch[0].device) <= 64e6
    assert is_compiled(metric) == (thresholds == 2)


def test_an_accelerator_gets_larger_tiles_than_a_cpu(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    batch = torch.zeros(1).expand(64, 12, 1, 384, 384)
    with mock.patch.object(Errors, "measure", autospec=True, side_effect=Errors.measure) as measure:
        stf.MSE().update(*[torch.empty(batch.shape, device="meta")] * 2)
        on_accelerator = max(call.args[1].count for call in measure.call_args_list)
        measure.reset_mock()
        stf.MSE().update(batch, batch)
    assert on_accelerator >= 20 * max(call.args[1].count for call in measure.call_args_list)


@pytest.mark.parametrize("most", [5, 1, 0])
def test_tiles_are_halved_when_memory_runs_out(most):
    class Hungry(stf.Statistic):
        is_tracing = True

        def measure(self, frames):
            if frames.count > most and not self.is_tracing:
                raise torch.OutOfMemoryError
            return {"total": frames.total(frames.error.abs()), "cells": frames.cells}

    class Mean(stf.BaseDailyMetric):
        def score(self, sums):
            return sums.total / sums.cells

    preds, target = drifting_fields(8, 3)
    metric = scored(Mean(Hungry()), preds[:1], target[:1])
    Hungry.is_tracing = False
    if most:
        assert_same(scored(metric, preds[1:], target[1:]).compute(), stf.MAE()(preds, target))
        return
    with pytest.raises(torch.OutOfMemoryError):
        metric.update(preds[1:], target[1:])
    assert_same(metric.compute(), stf.MAE()(preds[:1], target[:1]))
