"""Spectra and distributions."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import wasserstein_distance

import stfmetrics as stf
from benchmarks import peers
from stfmetrics.measure.arrays import Constant
from stfmetrics.measure.bins import BinFinder
from tests.catalogue import assert_same, coast, drifting_fields, scored
from tests.reference import assert_matches


@pytest.mark.parametrize("size", [32, 33])
@pytest.mark.parametrize("offset", [0, 280])
def test_the_spectrum_matches_pysteps(size, offset):
    preds, target = (x + offset for x in drifting_fields(3, 1, (size, size)))
    expected = np.reshape(peers.pysteps_spectra(preds.double(), target.double()), (3, 2, -1)).mean(0)
    assert_matches(stf.PowerSpectrum()(preds, target)[0], expected)
    assert_matches(
        stf.LogSpectralDistance()(preds, target), np.sqrt(np.mean((10 * np.log10(expected[0] / expected[1]))[1:] ** 2))
    )


@pytest.mark.parametrize("axis", [0, 1])
def test_a_sine_peaks_at_its_wavelength_on_a_grid_that_is_not_square(axis):
    wave = torch.sin(2 * math.pi * torch.from_numpy(np.indices((40, 96))[axis]) / 8)
    result = scored(stf.PowerSpectrum(layout="HW", pixel_size=4), wave, wave).result()
    assert result.axes["wavelength"][result.overall[0].argmax()] == 32


def test_excluded_cells_take_the_mean_of_their_frame():
    fields = [x.double() for x in drifting_fields(2, 2)]
    filled = [torch.where(coast(), x[..., ~coast()].mean(-1)[..., None, None], x) for x in fields]
    assert_matches(stf.PowerSpectrum(land_mask=coast())(*fields), stf.PowerSpectrum()(*filled))


def test_spectra_of_different_grids_do_not_mix():
    metric = scored(stf.PowerSpectrum(), *drifting_fields(1, 1, (32, 32)))
    with pytest.raises(ValueError, match="depend on the grid"):
        metric.update(*drifting_fields(1, 1, (31, 31)))


@given(seed=st.integers(0, 10**6), cells=st.integers(1, 3000), even=st.booleans(), dtype=st.sampled_from(["f4", "f8"]))
def test_distributions_are_good_to_a_bin(seed, cells, even, dtype):
    random = np.random.default_rng(seed)
    preds, target = (random.normal(mean, spread, (1, cells)).astype(dtype) for mean, spread in ((281, 2), (280, 4)))
    bins, levels = (np.linspace if even else np.geomspace)(250, 310, 6001), [0, 0.1, 0.5, 0.999, 1]
    error = stf.QuantileError(quantiles=levels, bins=bins, layout="HW")(preds, target)[0]
    np.testing.assert_allclose(error, np.quantile(preds, levels) - np.quantile(target, levels), atol=0.022)
    distance = stf.Wasserstein(bins=bins, layout="HW")(preds, target)
    np.testing.assert_allclose(distance, wasserstein_distance(preds[0], target[0]), atol=0.011)


def test_weights_shape_the_distribution():
    preds, target = (x[0, 0, 0] for x in drifting_fields(1, 1))
    weights = torch.linspace(0.1, 1, 24)[:, None].expand(24, 48)
    expected = wasserstein_distance(preds.flatten(), target.flatten(), weights.flatten(), weights.flatten())
    assert_matches(
        stf.Wasserstein(bins=np.linspace(0, 1, 10001), weights=weights, layout="HW")(preds, target), expected, 2e-3
    )


@pytest.mark.parametrize("bins", [np.linspace(0.1, 0.7, 4), [0.1, 0.2, 0.7]])
def test_the_outer_edges_are_inside(bins):
    ends = torch.tensor([[0.1, 0.7]])
    assert scored(stf.Wasserstein(bins=bins, layout="HW"), ends, ends).overall() == 0


def test_values_beyond_the_edges_are_an_error_only_when_they_decide_the_score():
    preds, target = drifting_fields(2, 2)
    bins = np.linspace(0, 1, 101)
    median = stf.QuantileError(quantiles=0.5, bins=bins)
    assert_same(scored(median.clone(), preds.where(preds < 0.8, 9), target).compute(), median(preds, target))
    for metric in (stf.QuantileError(quantiles=0.99, bins=bins), stf.Wasserstein(bins=bins)):
        with pytest.raises(ValueError, match=r"`preds` lies beyond the edges 0 to 1.*Widen `bins`"):
            scored(metric, preds.where(preds < 0.8, 9), target).compute()


@pytest.mark.parametrize("bins", [None, 10, [1], [0, 2, 1], [0, math.inf]])
def test_bad_bins(bins):
    with pytest.raises(ValueError, match="edges of the bins"):
        stf.Wasserstein(bins=bins)


@given(
    edges=st.sampled_from(
        [np.linspace(-1, 1, 2001), np.geomspace(1e-6, 1e3, 300), [280.0, 280.1], [-1e30, 0, 1e-30, 1e30]]
    ),
    dtype=st.sampled_from([torch.float32, torch.float64]),
    others=st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), min_size=1, max_size=50),
)
def test_bins_are_those_of_a_plain_search(edges, dtype, others):
    exact = torch.tensor(edges, dtype=torch.float64)
    limits = exact.to(dtype)
    values = torch.cat(
        [limits, limits.nextafter(limits - 1e31), limits.nextafter(limits + 1e31), limits.new_tensor(others)]
    )
    expected = torch.bucketize(values, limits, right=True) - (values == limits[-1]).long()
    assert torch.equal(BinFinder(Constant(exact), dtype)(values.view(1, 1, -1)).flatten(), expected)


def test_an_ensemble_is_as_sharp_as_its_members_and_compares_with_one_forecast():
    target = torch.rand(4, 1, 1, 32, 32, generator=torch.Generator().manual_seed(0))
    members, bins = torch.stack([target.roll(shift, -1) for shift in range(4)], 1), torch.linspace(0, 1, 101)
    for build in (stf.LogSpectralDistance, lambda **options: stf.Wasserstein(bins=bins, **options)):
        each, blurred = (scored(build(layout="BMTCHW", members=way), members, target) for way in (None, "mean"))
        assert each.overall() < 1e-6 and blurred.overall() > 0.1
        reference = scored(build(), members.mean(1), target).result()
        assert stf.skill(each.result(), reference) == pytest.approx(1)
