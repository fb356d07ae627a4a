"""Errors, PSNR, SSIM, the centroid, and the video preset."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage.metrics import structural_similarity

import stfmetrics as stf
from benchmarks import peers
from tests import reference
from tests.catalogue import assert_same, coast, drifting_fields, scored
from tests.reference import assert_matches

# From scikit-image and NumPy, OpenSTL's code, and PredRNN's.
FORMULA_VALUES = {
    "standard": {"mse": 0.00829467754, "mae": 0.0546608509, "psnr": 20.8525996, "ssim": 0.684258226},
    "openstl": {"mse": 21.234375, "mae": 139.931778, "ssim": 0.747460186, "psnr": 20.9490471},
    "predrnn": {"mse": 20.7702999, "psnr": 20.9480726, "ssim": 0.648854431},
}


def assert_video(preds, target, expected, **options):
    for protocol, values in expected.items():
        overall = scored(stf.presets.video(protocol=protocol, **options), preds, target).overall()
        for key, value in values.items():
            assert_matches(overall[key], value, 1e-5 if key == "ssim" else 1e-6)


def test_video_protocols_match_their_codebases(each_mode):
    assert_video(*reference.video_formula(), FORMULA_VALUES)


def test_video_protocols_on_moving_mnist(data, reference_values):
    frames, expected = np.load(data / "moving_mnist_convlstm.npz"), reference_values["video_real"]
    assert_video(np.float32(frames["preds"] / 255), np.float32(frames["target"] / 255), expected, layout="THW")
    published = {protocol: expected[protocol] for protocol in ("openstl", "predrnn")}
    assert_video(frames["preds"], frames["target"], published, layout="THW", data_range=255)


def test_a_result_records_its_protocol():
    assert (
        scored(stf.presets.video(protocol="openstl"), *drifting_fields(1, 1)).result().settings["protocol"] == "openstl"
    )


@given(seed=st.integers(0, 10**6), dtype=st.sampled_from(["u1", "i1", "u2", "i2", "i4", "u8", "i8", ">f4", "f2", "f8"]))
def test_weighted_errors_equal_numpy_in_any_dtype(seed, dtype):
    random = np.random.default_rng(seed)
    preds, target = random.integers(0, 128, (2, 3, 2, 2, 5, 7)).astype(dtype)[..., ::-1]
    cell, sample, mask = random.random((5, 7)), random.random((3, 2, 1, 5, 1)), random.random((3, 1, 2, 5, 7)) > 0.3
    suite = stf.Suite(
        [cls(weights=cell) for cls in (stf.MSE, stf.RMSE, stf.MAE, stf.Bias, stf.MeanPrediction, stf.MeanTarget)]
    )
    values = scored(suite, preds, target, mask=mask, sample_weight=sample).compute()
    p, t = preds.astype(float), target.astype(float)

    def mean(x):
        return np.average(x, (0, 2, 3, 4), cell * sample * mask)

    expected = [mean((p - t) ** 2), mean((p - t) ** 2) ** 0.5, mean(abs(p - t)), mean(p - t), mean(p), mean(t)]
    assert_same(torch.stack(list(values.values())), np.stack(expected))


def test_integers_never_wrap():
    for dtype in (torch.uint8, torch.int16, torch.int32, torch.int64):
        limits = torch.iinfo(dtype)
        low, high = (torch.tensor([value], dtype=dtype) for value in (limits.min, limits.max))
        assert_matches(stf.MSE(layout="B")(low, high), float(limits.max - limits.min) ** 2)


def test_denormalize_for_each_channel():
    preds, target = drifting_fields(2, 2, channels=2)
    mean, std = torch.tensor([280.0, 1e5]).view(2, 1, 1), torch.tensor([0.01, 500.0]).view(2, 1, 1)
    physical = preds.double() * std + mean, target.double() * std + mean
    for build in (stf.RMSE, stf.MeanTarget, lambda **options: stf.CSI(thresholds=[280.004, 100200], **options)):
        actual = scored(build(denormalize=(mean, std), channels=["t", "p"]), preds, target).compute()
        assert_matches(actual, scored(build(per_channel=True), *physical).compute(), 1e-6 if actual.ndim == 2 else 0.02)


def test_psnr_is_a_mean_of_frames_and_a_perfect_frame_is_infinite():
    target = torch.zeros(2, 2, 2, 4, 4)
    preds = target + torch.tensor([[0.1, 0.1], [0.01, 0.0]]).view(2, 2, 1, 1, 1)
    assert_matches(stf.PSNR(data_range=1)(preds, target), [30, math.inf])


@given(height=st.integers(11, 40), width=st.integers(11, 40), box=st.sampled_from([None, 3, 7, 11]))
def test_ssim_equals_scikit_image(height, width, box):
    preds, target = (x[0, 0, 0].numpy() for x in drifting_fields(1, 1, (height, width)))
    ours = {"window": "uniform", "window_size": box, "sample_covariance": True} if box else {}
    theirs = {"win_size": box} if box else {"gaussian_weights": True, "use_sample_covariance": False}
    expected = structural_similarity(preds.astype(float), target.astype(float), data_range=1, **theirs)
    assert_matches(stf.SSIM(data_range=1, layout="HW", **ours)(preds, target), expected, 1e-5)


def test_ssim_equals_kornia():
    preds, target = drifting_fields(1, 3)
    assert_matches(stf.SSIM(data_range=1)(preds, target), peers.kornia_ssim(preds.double(), target.double()), 1e-5)


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (280, 1), (1e5, 100), (0, 1e-6)])
def test_masked_ssim_keeps_whole_windows_at_any_offset_and_scale(offset, scale):
    preds, target = (offset + scale * x[0, 0, 0] for x in drifting_fields(1, 1))
    options = {"data_range": scale, "gaussian_weights": True, "use_sample_covariance": False, "full": True}
    _, similarity = structural_similarity(preds.double().numpy(), target.double().numpy(), **options)
    whole = ndimage.minimum_filter(~coast().numpy(), 11, mode="constant")
    assert_matches(
        stf.SSIM(data_range=scale, layout="HW", land_mask=coast())(preds, target), similarity[whole].mean(), 1e-5
    )


def test_ssim_regions_and_weights_enter_only_the_sum():
    preds, target = (x[0, 0, 0].double() for x in drifting_fields(1, 1))
    options = {"data_range": 1, "gaussian_weights": True, "use_sample_covariance": False, "full": True}
    similarity = structural_similarity(preds.numpy(), target.numpy(), **options)[1][5:-5, 5:-5]
    weights, west = torch.arange(1.0, 25)[:, None].expand(24, 48), torch.arange(48).expand(24, 48) < 20
    for regions, inside in ((None, 1), ({"west": west}, west)):
        metric = stf.SSIM(data_range=1, layout="HW", weights=weights, regions=regions)
        assert_matches(
            metric(preds, target).item(), np.average(similarity, weights=(weights * inside)[5:-5, 5:-5]), 1e-5
        )


def test_equal_fields_have_an_ssim_of_exactly_one():
    _, target = drifting_fields(2, 2)
    assert stf.SSIM(data_range=1)(target, target).tolist() == [1, 1]


def test_the_centroid_sums_channels_and_ignores_negative_mass():
    preds, target = (x - 0.2 for x in drifting_fields(1, 1, channels=3))
    centres = [ndimage.center_of_mass(x[0, 0].relu().sum(0).double().numpy()) for x in (preds, target)]
    assert_matches(stf.CentroidError()(preds, target), math.dist(*centres), 1e-5)


@pytest.mark.parametrize("metric", [stf.SSIM, stf.PSNR, stf.MeanCSI, stf.presets.sevir, stf.presets.video])
def test_data_on_the_wrong_scale(metric):
    preds, target = drifting_fields(1, 1)
    for data_range, wrong in ((1, 255), (255, 1)):
        with pytest.raises(ValueError, match="`data_range"):
            scored(metric(data_range=data_range), preds * wrong, target * wrong).compute()
        with pytest.warns(UserWarning, match="The forecasts.*`data_range") as caught:
            scored(metric(data_range=data_range), preds * wrong, target * data_range).compute()
        assert len(caught) == 1


def test_dark_bytes_are_on_the_right_scale():
    dark = (drifting_fields(1, 1)[1] > 0.5).byte()
    assert scored(stf.SSIM(data_range=255), dark, dark).overall() == 1


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (stf.SSIM, "`data_range` must be"),
        (stf.PSNR, "`data_range` must be"),
        (lambda: stf.SSIM(data_range=1, window_size=25), "smaller than the 25 x 25 window"),
        (lambda: stf.SSIM(data_range=1, window="box"), "Unknown `window`"),
        (lambda: stf.MSE(clip=True), "as `rescale`"),
        (lambda: stf.presets.video(protocol="simvp"), "Unknown `protocol` 'simvp'. Choose from 'standard'"),
        (lambda: stf.presets.sevir(protocol="openstl"), "Unknown `protocol`"),
    ],
)
def test_bad_options(build, cause):
    with pytest.raises(ValueError, match=cause):
        build().update(*drifting_fields(1, 1))
