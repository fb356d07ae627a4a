"""SSIM over several scales."""

import numpy as np
import pytest
import torch
from pytorch_msssim import ms_ssim
from scipy.ndimage import gaussian_filter, minimum_filter

import stfmetrics as stf
from tests.catalogue import assert_same, drifting_fields, scored
from tests.more_reference import peer_case, peer_value
from tests.reference import assert_matches


def test_matches_the_reference():
    assert_matches(stf.MultiScaleSSIM(data_range=1.0)(**peer_case("images")), peer_value("ms_ssim"), 1e-5)


@pytest.mark.parametrize("grid", [(161, 161), (170, 203), (192, 164)])
@pytest.mark.parametrize("scale", [1.0, 255.0])
def test_matches_pytorch_msssim_on_odd_sides_and_a_negative_mean(grid, scale):
    target, other = drifting_fields(3, 1, grid, channels=2)
    preds = 0.8 * target + 0.2 * other
    preds[0, 0, 0] = 1 - target[0, 0, 0]
    preds, target = scale * preds, scale * target
    expected = ms_ssim(preds[:, 0].double(), target[:, 0].double(), data_range=scale)
    assert_matches(stf.MultiScaleSSIM(data_range=scale)(preds, target), expected, 1e-5)


def test_equal_fields_score_1_and_one_scale_is_ssim():
    preds, target = drifting_fields(2, 2, (161, 170))
    assert (stf.MultiScaleSSIM(data_range=1.0)(target, target) == 1).all()
    preds = (preds + target) / 2
    assert_same(
        stf.MultiScaleSSIM(data_range=1.0, exponents=[1])(preds, target), stf.SSIM(data_range=1.0)(preds, target)
    )


def two_scales(p, t, weights):
    """With NaN in `t` where it is not observed. The exponents are 0.4 and 0.6."""

    def local(values):
        return gaussian_filter(np.nan_to_num(values), 1.5, radius=5)

    def mean(p, t, weights, with_means):
        whole = minimum_filter(t == t, 11, mode="constant") * np.nan_to_num(weights)
        a, b = local(p), local(t)
        factor = (2 * (local(p * t) - a * b) + 0.03**2) / (local(p * p + t * t) - a * a - b * b + 0.03**2)
        return np.average(factor * ((2 * a * b + 1e-4) / (a * a + b * b + 1e-4)) ** with_means, weights=whole)

    def halved(values):
        return np.ma.array(values, mask=t != t).reshape(len(t) // 2, 2, -1, 2).mean((1, 3)).filled(np.nan)

    return mean(p, t, weights, 0) ** 0.4 * mean(halved(p), halved(t), halved(weights), 1) ** 0.6


def test_a_coarse_cell_stands_for_its_scored_cells_and_has_their_weight():
    other, target = (x[0, 0, 0] for x in drifting_fields(1, 1, (40, 48)))
    preds, weights = (other + target) / 2, 1 + torch.arange(40.0)[:, None].expand(40, 48)
    target[:5, :7] = target[20, 31] = torch.nan
    metric = stf.MultiScaleSSIM(data_range=1.0, exponents=[0.4, 0.6], weights=weights, layout="HW")
    assert_matches(metric(preds, target), two_scales(*(x.double().numpy() for x in (preds, target, weights))), 1e-5)


def test_a_frame_with_no_window_at_some_scale_is_left_out_with_a_warning():
    preds, target = drifting_fields(2, 1)
    target[0, ..., 8:16, :] = torch.nan
    options = {"data_range": 1.0, "exponents": [0.5, 0.5], "window_size": 7}
    with pytest.warns(UserWarning, match="left out some frames"):
        found = scored(stf.MultiScaleSSIM(**options), preds, target).compute()
    assert_same(found, stf.MultiScaleSSIM(**options)(preds[1:], target[1:]))


@pytest.mark.parametrize(
    ("options", "cause"),
    [({}, "too small for 5 scales.*exceed 160"), ({"exponents": []}, "a list"), ({"exponents": [1, 0]}, "above 0")],
)
def test_bad_input(options, cause):
    with pytest.raises(ValueError, match=cause):
        stf.MultiScaleSSIM(data_range=1.0, **options).update(*drifting_fields(1, 1, (160, 300)))
