"""Three real gloo ranks, of which the first is idle."""

import copy
import warnings
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torchmetrics.utilities.distributed import gather_all_tensors

import stfmetrics as stf
from stfmetrics.core.distributed import collective_device
from tests.catalogue import CASES, VARIANTS, assert_same, coast, drifting_fields, scored, with_further_options
from tests.ranks import on_ranks
from tests.test_migration import named_sums

pytestmark = pytest.mark.xdist_group("distributed")
SHARES = [slice(0), slice(0, 1), slice(1, 5)]
IDS = torch.arange(5)


def error_of(call):
    try:
        call()
    except ValueError as error:
        return str(error)
    return None


def collectives_in(call):
    with (
        mock.patch.object(dist, "all_gather", wraps=dist.all_gather) as gathers,
        mock.patch.object(dist, "all_reduce", wraps=dist.all_reduce) as reductions,
    ):
        call()
    return gathers.call_count + reductions.call_count


def offset_fields():
    preds, target = (x.double() for x in drifting_fields(5, 4))
    return preds + 1e9, target - 1e9


def work(rank):
    share, found = SHARES[rank], {}
    preds, target = (x[share] for x in drifting_fields(5, 4))
    with warnings.catch_warnings(action="error"):
        for case in CASES + VARIANTS:
            metric = scored(case.build(land_mask=case.masking(coast())), *(x[share] for x in case.data()))
            found[str(case)] = metric.compute(), metric.overall()
    found["options"] = scored(with_further_options(), *(x[share] for x in drifting_fields(5, 4, channels=3))).compute()
    found["offset"] = scored(stf.Correlation(), *(x[share] for x in offset_fields())).compute()
    suite = scored(stf.presets.sea_ice(bootstrap=20), preds, target, sample_id=IDS[share])
    found["collectives"] = collectives_in(suite.result)
    found["interval"] = suite.result().interval()["iiee"]

    again = scored(stf.MSE(compute_with_cache=True), preds, target)
    again.compute()
    if rank == 1:
        again.update(*drifting_fields(2, 4, seed=1))
    found["again"] = again.compute()
    with again.sync_context():
        found["synced"] = again.compute()
    found["unsynced"] = again.compute()

    found["custom gather"] = scored(stf.MSE(dist_sync_fn=gather_all_tensors), preds, target).compute()
    found["on step"] = stf.MSE(dist_sync_on_step=True)(preds, target)
    pair = dist.new_group([0, 1])
    if rank < 2:
        found["pair"] = scored(stf.MSE(process_group=pair), preds, target).compute()
        suite = stf.Suite([stf.MSE(process_group=pair)])
        found["copies"] = scored(copy.deepcopy(suite.clone())["MSE"].clone(), preds, target).compute()
    if rank == 2:
        found["alone"] = scored(stf.MSE(sync_on_compute=False), preds, target).compute()
    with warnings.catch_warnings(record=True, action="always") as caught:
        found["idle"] = stf.MSE().compute(), [str(warning.message) for warning in caught]

    order = 1 if rank < 2 else -1
    suite = stf.presets.nowcast(only=["mae", "csi", "fss"][::order], thresholds=0.5, windows=3)
    found["order of keys"] = scored(suite, preds, target).compute()
    found["order of sums"] = scored(named_sums(order), preds, target).compute()

    found["leads"] = error_of(scored(stf.MSE(), *drifting_fields(1, 2 + rank)).compute)
    found["settings"] = error_of(scored(stf.CSI(thresholds=1 + (rank == 2)), preds, target).compute)
    found["values"] = error_of(scored(stf.presets.sea_ice(), preds, target * (100 if rank == 1 else 1)).compute)
    return found


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    return on_ranks(work, 3, tmp_path_factory.mktemp("ranks"))


@pytest.mark.parametrize("case", CASES + VARIANTS, ids=str)
def test_every_rank_gets_the_score_of_one_process(case, ranks):
    alone = scored(case.build(land_mask=case.masking(coast())), *case.data())
    for found in ranks:
        assert_same(found[str(case)][0], alone.compute())
        assert_same(found[str(case)][1], alone.overall())


def test_maps_selections_and_averages_survive_the_sync(ranks):
    for key, alone in scored(with_further_options(), *drifting_fields(5, 4, channels=3)).compute().items():
        for found in ranks:
            assert_same(found["options"][key], alone)


def test_a_large_offset_survives_the_sync(ranks):
    assert_same(ranks[0]["offset"], scored(stf.Correlation(), *drifting_fields(5, 4)).compute())


def test_ranks_may_order_keys_sums_peaks_and_regions_differently(ranks):
    suite = stf.presets.nowcast(only=["mae", "csi", "fss"], thresholds=0.5, windows=3)
    for found, order in zip(ranks, (1, 1, -1), strict=True):
        assert_same(found["order of sums"], named_sums(order)(*drifting_fields(5, 4)))
        for key, values in suite(*drifting_fields(5, 4)).items():
            assert_same(found["order of keys"][key], values)


@pytest.mark.parametrize(
    ("backends", "bound", "own", "expected"),
    [
        ("cpu:gloo,cuda:nccl", "cuda:3", "cuda:3", "cpu"),
        ("cuda:nccl", "cuda:3", "cpu", "cuda:3"),
        ("cuda:nccl", "cuda:3", "cuda:1", "cuda:3"),
        ("cuda:nccl", None, "cuda:1", "cuda:1"),
        ("cuda:nccl", None, "cpu", "cuda:2"),
    ],
)
def test_a_sync_uses_a_device_that_the_group_serves(backends, bound, own, expected):
    group = mock.Mock(bound_device_id=bound and torch.device(bound))
    with (
        mock.patch.multiple(dist, is_initialized=lambda: True, get_backend_config=lambda _: backends),
        mock.patch("torch.cuda.current_device", lambda: 2),
    ):
        assert collective_device(group, torch.device(own)) == torch.device(expected)


def test_a_suite_syncs_in_three_collectives(ranks):
    assert [found["collectives"] for found in ranks] == [3, 3, 3]


def test_intervals_do_not_depend_on_the_ranks(ranks):
    alone = scored(stf.presets.sea_ice(bootstrap=20), *drifting_fields(5, 4), sample_id=IDS)
    assert_same(torch.stack(ranks[0]["interval"]), torch.stack(alone.result().interval()["iiee"]))


@pytest.mark.parametrize("key", ["again", "synced", "unsynced"])
def test_computing_again_after_one_rank_updates(ranks, key):
    expected = scored(scored(stf.MSE(), *drifting_fields(5, 4)), *drifting_fields(2, 4, seed=1)).compute()
    for found in ranks:
        assert_same(found[key], expected)


@pytest.mark.parametrize(
    ("key", "rank", "samples"),
    [
        ("custom gather", 0, slice(5)),
        ("on step", 0, slice(5)),
        ("pair", 0, slice(1)),
        ("copies", 0, slice(1)),
        ("alone", 2, slice(1, 5)),
    ],
)
def test_torchmetrics_sync_options(ranks, key, rank, samples):
    assert_same(ranks[rank][key], stf.MSE()(*(x[samples] for x in drifting_fields(5, 4))))


def test_every_rank_warns_when_all_are_idle(ranks):
    for values, messages in (found["idle"] for found in ranks):
        assert values.shape == (0,)
        assert "No batch" in messages[0]


@pytest.mark.parametrize(
    ("key", "cause"), [("leads", "lead count changed from 2 to 3"), ("settings", "`thresholds`"), ("values", "percent")]
)
def test_an_error_is_raised_on_every_rank(ranks, key, cause):
    assert all(cause in found[key] for found in ranks)
