"""The further forms of CRPS, and the energy score."""

import gc
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

import stfmetrics as stf
from benchmarks.timing import extra_bytes
from tests.catalogue import assert_same, coast, drifting_fields, halves, scored
from tests.more_reference import peer_case, peer_value
from tests.reference import assert_matches


@pytest.mark.parametrize(
    ("name", "metric"),
    [
        ("crps_above", stf.CRPS(above=0.4)),
        ("crps_pool4_mean", stf.CRPS(pool=4, pooling="mean")),
        ("crps_pool16_max", stf.CRPS(pool=16)),
        ("energy_score", stf.EnergyScore()),
        ("energy_score_fair", stf.EnergyScore(fair=True)),
    ],
)
def test_matches_scoringrules(name, metric):
    radar = peer_case("radar")
    assert_matches(metric(radar["members"], radar["target"]), peer_value(name))


def crps_of(x, t, alpha=0.0, gaussian=False, above=None, below=None):
    """For one place: its members, and its truth."""
    x, t = (np.clip(values, above, below) for values in (x, t))
    if gaussian:
        error, s = x.mean() - t, x.std(ddof=1)
        z = error / (s or 1)
        return s * (z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - np.pi**-0.5) if s else abs(error)
    pairs = abs(x[:, None] - x).sum() / (2 * len(x))
    return abs(x - t).mean() - alpha * pairs / (len(x) - 1) - (1 - alpha) * pairs / len(x)


def crps_block_by_block(members, target, weights, region, pool=1, pooling="max", stride=None, **form):
    """For (M, H, W) and (H, W): the weighted sum of the scores, and that of the weights."""
    sums, join = np.zeros(2), {"max": np.max, "mean": np.mean}[pooling]
    for row in range(0, target.shape[0] - pool + 1, stride or pool):
        for column in range(0, target.shape[1] - pool + 1, stride or pool):
            seen = np.zeros(target.shape, bool)
            seen[row : row + pool, column : column + pool] = True
            seen &= ~np.isnan(target)
            if (seen & region).any():
                score = crps_of(join(members[:, seen], 1), join(target[seen]), **form)
                sums += weights[seen & region].mean() * np.array([score, 1])
    return sums


FORMS = [
    {"alpha": 0.95},
    {"above": 0.4, "below": 0.7},
    {"gaussian": True, "below": 0.5},
    {"pool": 3},
    {"pool": 4, "pooling": "mean", "stride": 2, "alpha": 1.0},
    {"pool": 4, "pooling": "mean", "stride": 3, "above": 0.5},
    {"pool": 2, "stride": 1, "gaussian": True},
]


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_every_form_honours_gaps_weights_regions_and_absent_members(form):
    grid = (9, 14)
    members, target = drifting_fields(2, 1, grid, members=4)
    present, weights = torch.tensor([[1, 1, 1, 1], [1, 0, 1, 1]]).bool(), 1 + torch.arange(9.0)[:, None].expand(grid)
    target[0, ..., :5, :4] = target[..., 6, 7] = members[1, 1] = members[..., 6, 7] = torch.nan
    found = stf.CRPS(weights=weights, regions=halves(grid), **form)(members, target, member_mask=present)
    for place, region in enumerate(halves(grid).values()):
        total, weight = sum(
            crps_block_by_block(*(np.float64(x) for x in (own[there, 0, 0], t[0, 0], weights)), region.numpy(), **form)
            for own, there, t in zip(members, present, target, strict=True)
        )
        assert_matches(found[0, place], total / weight)


def test_the_scores_above_and_below_a_value_add_up_to_the_whole():
    fields = drifting_fields(2, 2, members=5)
    assert_same(stf.CRPS(above=0.45)(*fields) + stf.CRPS(below=0.45)(*fields), stf.CRPS()(*fields))


def test_a_gaussian_with_no_spread_scores_the_absolute_error():
    preds, target = drifting_fields(2, 2)
    same = preds[:, None].expand(-1, 3, -1, -1, -1, -1)
    assert_same(stf.CRPS(gaussian=True)(same, target), stf.MAE()(preds, target))
    assert not stf.CRPS(gaussian=True)(same, preds).any()


@pytest.mark.parametrize("form", [{"gaussian": True}, {"pool": 4, "pooling": "mean"}, {"pool": 4}], ids=str)
def test_an_offset_costs_no_digits(form):
    members, target = (1e5 + x for x in drifting_fields(2, 2, members=5))
    assert_same(stf.CRPS(**form)(members, target), stf.CRPS(**form)(members.double(), target.double()))


def test_rescale_divides_the_score_and_checks_the_range():
    members, target = drifting_fields(2, 2, members=3)
    assert_same(stf.CRPS(rescale=255)(255 * members, 255 * target), stf.CRPS()(members, target))
    with pytest.raises(ValueError, match="Set `rescale`"):
        scored(stf.CRPS(rescale=1), 255 * members, 255 * target).compute()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"alpha": 1.5}, "from 0 to 1"),
        ({"alpha": 0.9, "fair": True}, "only one"),
        ({"gaussian": True, "fair": True}, "only one"),
        ({"above": 2, "below": 1}, "no range"),
        ({"below": True}, "finite number"),
        ({"pool": 2, "stride": 3}, "skip cells"),
        ({"pooling": "median"}, "Choose from"),
        ({"pool": 25}, "smaller than `pool=25`"),
        ({"gaussian": True}, "at least 2 members"),
        ({"alpha": 0.5}, "at least 2 members"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(ValueError, match=cause):
        stf.CRPS(**options).update(*drifting_fields(1, 1, members=1))


def energy_of(members, target, weights, fair=False):
    """For one frame, with weights that are 0 on the cells that do not count."""
    x, t, count = members.double().nan_to_num(), target.double().nan_to_num(), len(members)
    weights = weights.expand_as(t).double()

    def distance(gap):
        return (gap**2 * weights).flatten(-t.ndim).sum(-1).div(weights.sum()).sqrt()

    return distance(x - t).mean() - distance(x[:, None] - x).sum() / (2 * count * (count - fair))


@given(
    count=st.integers(1, 12),
    offset=st.sampled_from([0, 280, 1e5]),
    near=st.sampled_from([0, 1e-6, 1e-4, 1]),
    grid=st.sampled_from([(1, 1), (7, 300), (1, 5000)]),
)
def test_the_energy_score_keeps_its_digits_with_an_offset_and_nearly_equal_members(count, offset, near, grid):
    fields = torch.randn(count + 1, *grid, generator=torch.Generator().manual_seed(count))
    fields[2::2] = fields[1] + near * fields[2::2]
    fields += offset
    assert_matches(
        stf.EnergyScore(layout="MHW")(fields[1:], fields[0]), energy_of(fields[1:], fields[0], torch.ones(()))
    )


@pytest.mark.parametrize("fair", [False, True])
def test_the_energy_score_takes_a_frame_with_its_channels_on_the_cells_and_members_that_count(fair):
    members, target = drifting_fields(3, 1, members=4, channels=2)
    present, weights = torch.tensor([[1, 1, 1, 1], [1, 0, 1, 1], [1, 1, 1, 1]]).bool(), 1 + torch.arange(24.0)[:, None]
    target[0, :, 1, 5:9] = target[2] = members[1, 1] = torch.nan
    metric = stf.EnergyScore(fair=fair, weights=weights, land_mask=coast(), regions=halves())
    found = metric(members, target, member_mask=present)
    for place, region in enumerate(halves().values()):
        counted = weights * region * ~coast() * target[:, 0].isfinite()
        by_sample = [energy_of(members[n, present[n], 0], target[n, 0], counted[n], fair) for n in (0, 1)]
        assert_matches(found[0, place], sum(by_sample) / 2)


def test_the_energy_score_of_one_cell_is_its_crps():
    members, target = torch.randn(9, 6, 2), torch.randn(9, 2)
    assert_same(stf.EnergyScore(layout="BMT")(members, target), stf.CRPS(layout="BMT")(members, target))


def test_pooling_frees_each_tile_with_no_help_from_the_collector():
    members, target = drifting_fields(6, 4, (256, 256), members=8)
    update = partial(scored(stf.CRPS(pool=4), members, target).update, members, target)
    gc.disable()
    try:
        assert extra_bytes(update, target.device) < members.nbytes / 2
    finally:
        gc.enable()
