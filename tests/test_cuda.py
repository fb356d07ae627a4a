"""The same scores on a GPU. `make gpu` runs these, and the benchmark."""

import pytest
import torch

import stfmetrics as stf
from tests.catalogue import (
    FAMILIES,
    assert_same,
    assert_same_scores,
    coast,
    drifting_fields,
    family_with_data,
    halves,
    is_compiled,
    scored,
    with_further_options,
)
from tests.ranks import on_ranks

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU")
WAITING = ["IceEdgeDistance", "CMD-system"]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("mode", ["0", "1"], ids=["eager", "compiled"])
def test_equals_the_cpu_under_autocast_and_tf32_and_never_waits(family, mode, monkeypatch):
    suite, preds, target = family_with_data(family)
    for key in set(WAITING) & set(suite.members):
        del suite[key]
    expected = scored(suite.clone(), preds, target).compute()
    monkeypatch.setenv("STFMETRICS_COMPILE", mode)
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    preds, target = preds.cuda(), target.cuda()
    with torch.autocast("cuda"):
        suite.update(preds[:2], target[:2])
        torch.cuda.set_sync_debug_mode("error")
        try:
            suite.update(preds[2:4], target[2:4])
            suite(preds[4:], target[4:])
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert is_compiled(suite) == (mode == "1")
    assert all(state.is_cuda for member in suite.members.values() for state in member.metric_state.values())
    for key, values in suite.compute().items():
        assert values.is_cuda
        assert_same(values, expected[key])


@pytest.mark.parametrize("mode", ["0", "1"], ids=["eager", "compiled"])
def test_maps_selections_and_averages_equal_the_cpu(mode, monkeypatch):
    fields = drifting_fields(5, 4, channels=3)
    expected = scored(with_further_options(), *fields).compute()
    monkeypatch.setenv("STFMETRICS_COMPILE", mode)
    for key, values in scored(with_further_options(), *(x.cuda() for x in fields)).compute().items():
        assert_same(values, expected[key])


def test_gradients_equal_the_cpus_under_autocast():
    members, target = drifting_fields(2, 2, members=3)
    shared = {"layout": "BMTCHW", "land_mask": coast()}
    for metric in (
        stf.SSIM(data_range=1, **shared),
        stf.CRPS(**shared),
        stf.CSI(thresholds=0.5, softness=0.1, **shared),
    ):
        given = members.clone().requires_grad_()
        (expected,) = torch.autograd.grad(metric.loss(given, target), given)
        with torch.autocast("cuda"):
            loss = metric.loss(given.cuda(), target.cuda())
        assert_same(torch.autograd.grad(loss, given)[0], expected, 1e-3)


def test_the_scores_that_wait_equal_the_cpu():
    pytest.importorskip("kornia")
    preds, target = drifting_fields(2, 2)
    for build in (stf.seaice.IceEdgeDistance, lambda: stf.rainnet.CMD(system="largest", heavy_threshold=0.7)):
        assert_same_scores(scored(build(), preds.cuda(), target.cuda()), scored(build(), preds, target))


@pytest.mark.parametrize("mode", ["0", "1"], ids=["eager", "compiled"])
def test_every_option_together(mode, monkeypatch):
    preds, target = drifting_fields(6, 4)
    keywords = {"group": torch.arange(6) % 2, "sample_id": torch.arange(6), "sample_weight": torch.arange(6.0)}
    options = {"regions": halves(), "groups": 2, "bootstrap": 50, "land_mask": coast(), "denormalize": (0, 1)}
    expected = scored(stf.presets.sea_ice(**options), preds, target, **keywords).result()
    monkeypatch.setenv("STFMETRICS_COMPILE", mode)
    for place in (torch.Tensor.cuda, torch.Tensor.numpy):
        given = {name: place(values) for name, values in keywords.items()}
        result = scored(stf.presets.sea_ice(**options), preds.cuda(), place(target), **given).result()
        for key, (low, _) in result.interval().items():
            assert_same(result.per_lead[key], expected.per_lead[key])
            assert_same(low, expected.interval()[key][0])


@pytest.mark.parametrize("mode", ["0", "1"], ids=["eager", "compiled"])
def test_ties_count_exactly(mode, monkeypatch):
    monkeypatch.setenv("STFMETRICS_COMPILE", mode)
    values = torch.arange(256, dtype=torch.uint8, device="cuda").view(1, 1, 1, 16, 16)
    for scaled in (values / 255, values * (1 / 255)):
        table = scored(stf.POD(thresholds=219 / 255), scaled, torch.ones_like(scaled))
        assert table.overall() == (255 - 219) / 256


def test_a_bad_value_on_the_device_is_an_error_at_compute():
    preds, target = (x.cuda() for x in drifting_fields(2, 2))
    metric = scored(stf.MSE(groups=2), preds, target, group=torch.tensor([0, 5], device="cuda"))
    with pytest.raises(ValueError, match="out of range"):
        metric.compute()


def test_the_state_follows_the_inputs_and_the_module():
    preds, target = drifting_fields(4, 2)
    metric = scored(scored(stf.Correlation(), preds[:2], target[:2]), preds[2:].cuda(), target[2:].cuda())
    assert all(state.is_cpu for state in metric.cpu().metric_state.values())
    assert_same_scores(metric, scored(stf.Correlation(), preds, target))


def last_rank_scores(rank):
    suite = stf.presets.sea_ice()
    if rank == torch.distributed.get_world_size() - 1:
        suite.update(*(x.cuda() for x in drifting_fields(3, 2)))
    return suite.result().per_lead


@pytest.mark.parametrize("count", [1, 2])
def test_nccl(count, tmp_path):
    if torch.cuda.device_count() < count:
        pytest.skip(f"fewer than {count} GPUs")
    expected = scored(stf.presets.sea_ice(), *drifting_fields(3, 2)).compute()
    for found in on_ranks(last_rank_scores, count, tmp_path, "nccl"):
        for key, values in found.items():
            assert_same(values, expected[key])
