"""What is timed against which peers, and the ratios aimed at: (compiled, never compiled)."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch

import stfmetrics as stf
from benchmarks import fields, peers

RADAR, ARCTIC, RAINNET = (4, 12, 1, 384, 384), (4, 7, 1, 432, 432), (2, 6, 1, 624, 999)
BYTES = [16, 74, 133, 160, 181, 219]
EVENTS = {"thresholds": [0.1, 1.0, 5.0], "windows": [5, 17, 33]}
ANY_OTHER = (2, 1)


class Comparison(NamedTuple):
    name: str
    metric: Callable
    data: Callable
    peers: dict[str, Callable]
    targets: tuple[float | None, float | None]


def sea_ice(**options):
    return stf.presets.sea_ice(land_mask=fields.land(*ARCTIC[-2:]), **options)


def errors():
    return stf.Suite([stf.MSE(), stf.MAE()])


def on_cpu():
    images, rain, vil = (partial(make, *RADAR) for make in (fields.images, fields.rain, fields.vil))
    ice = partial(fields.ice, *ARCTIC)
    ssim, csi = partial(stf.SSIM, data_range=1.0), partial(stf.CSI, thresholds=BYTES)
    yield Comparison("Sea-ice preset, against SSIM alone", sea_ice, ice, {"scikit-image": peers.skimage_ssim}, (8, 1.3))
    yield Comparison("SSIM", ssim, images, {"scikit-image": peers.skimage_ssim, "kornia": peers.kornia_ssim}, (20, 2))
    yield Comparison("MSE and MAE", errors, images, {"torchmetrics": peers.torchmetrics_errors}, (3, 1))
    rivals = {"torchmetrics": peers.torchmetrics_csi, "pysteps": peers.pysteps_csi}
    yield Comparison("CSI, 6 thresholds", csi, vil, _given(rivals, thresholds=BYTES), (10, 3))
    rivals = _given({"pysteps": peers.pysteps_fss, "scores": peers.scores_fss}, **EVENTS)
    yield Comparison("FSS, 3 thresholds x 3 windows", partial(stf.FSS, **EVENTS), rain, rivals, (15, 4))
    for name, shape, targets in [
        ("Moving MNIST", (64, 10, 1, 64, 64), (10, 2)),
        ("Human3.6M", (8, 4, 3, 256, 256), (2, 2)),
        ("TrafficBJ", (64, 4, 2, 32, 32), (2, 2)),
    ]:
        rivals = {"scikit-image, NumPy": peers.skimage_video}
        yield Comparison(f"Video preset, {name}", stf.presets.video, partial(fields.images, *shape), rivals, targets)
    rivals = {"scikit-image, torchmetrics": partial(peers.sevir, peers.skimage_ssim, thresholds=BYTES)}
    yield Comparison("SEVIR preset", stf.presets.sevir, vil, rivals, (2, 2))
    downscaled = partial(fields.rain, *RAINNET)
    yield Comparison("RainNet preset", stf.presets.rainnet, downscaled, {"NumPy": peers.numpy_rainnet}, (5, 5))
    yield Comparison(
        "Power spectrum",
        stf.PowerSpectrum,
        partial(fields.rain, 1, 2, *RAINNET[2:]),
        {"pysteps": peers.pysteps_spectra},
        (2, 2),
    )
    rivals = {"scores": peers.scores_crps, "xskillscore": peers.xskillscore_crps}
    for members, shape, targets in [
        (16, (8, 1, 1, 256, 256), (20, 1)),
        (50, (2, 1, 1, 256, 256), (2, 2)),
        (200, (1, 1, 1, 96, 96), (2, 2)),
    ]:
        yield Comparison(
            f"CRPS, {members} members", stf.CRPS, partial(fields.images, *shape, members=members), rivals, targets
        )
    ensemble = partial(fields.images, 8, 1, 1, 256, 256, members=16)
    levels, quantiles, bins = {"thresholds": [0.4, 0.6]}, {"quantiles": [0.5, 0.99]}, torch.linspace(0, 1, 1001)
    for name, metric, data, peer, call in [
        ("PSNR", partial(stf.PSNR, data_range=1.0), images, "torchmetrics", peers.torchmetrics_psnr),
        ("Correlation", stf.Correlation, images, "torchmetrics", peers.torchmetrics_correlation),
        ("Centroid error", stf.CentroidError, ice, "SciPy", peers.scipy_centroids),
        ("Brier score", partial(stf.BrierScore, **levels), ensemble, "scores", partial(peers.scores_brier, **levels)),
        ("Rank histogram", stf.RankHistogram, ensemble, "xskillscore", peers.xskillscore_ranks),
        (
            "Quantile error",
            partial(stf.QuantileError, bins=bins, **quantiles),
            images,
            "NumPy",
            partial(peers.numpy_quantiles, **quantiles),
        ),
        (
            "Wasserstein",
            partial(stf.Wasserstein, bins=bins),
            partial(fields.images, 1, *RADAR[1:]),
            "SciPy",
            peers.scipy_wasserstein,
        ),
        (
            "Ice-edge distance",
            stf.seaice.IceEdgeDistance,
            partial(fields.ice, 1, *ARCTIC[1:]),
            "SciPy",
            peers.scipy_edge_distances,
        ),
    ]:
        yield Comparison(name, metric, data, {peer: call}, ANY_OTHER)


def on_gpu():
    """The presets against torchmetrics and kornia, and pointwise statistics against a copy of the inputs."""
    radar, preset, near_a_copy = (32, *RADAR[1:]), (5, None), (0.5, None)
    images, rain, vil = (partial(make, *radar) for make in (fields.images, fields.rain, fields.vil))
    ssims = {"kornia": peers.kornia_ssim, "torchmetrics": peers.torchmetrics_ssim}
    yield Comparison("Sea-ice preset, against SSIM alone", sea_ice, partial(fields.ice, 32, *ARCTIC[1:]), ssims, preset)
    yield Comparison("SSIM", partial(stf.SSIM, data_range=1.0), images, ssims, preset)
    rivals = {name: partial(peers.torch_video, ssim) for name, ssim in ssims.items()}
    for name, shape in [("Moving MNIST", (256, 10, 1, 64, 64)), ("Human3.6M", (32, 4, 3, 256, 256))]:
        yield Comparison(f"Video preset, {name}", stf.presets.video, partial(fields.images, *shape), rivals, preset)
    rivals = {name: partial(peers.sevir, ssim, thresholds=BYTES) for name, ssim in ssims.items()}
    yield Comparison("SEVIR preset", stf.presets.sevir, vil, rivals, preset)
    yield Comparison(
        "Nowcast preset", stf.presets.nowcast, rain, {"torchmetrics": partial(peers.torch_nowcast, **EVENTS)}, preset
    )
    ensemble = partial(fields.images, 8, 4, 1, 256, 256, members=16)
    yield Comparison(
        "Ensemble preset, against 3 of its 5 scores",
        stf.presets.ensemble,
        ensemble,
        {"torchmetrics": peers.torch_ensemble},
        preset,
    )
    copy, large = {"a copy": lambda preds, target: (preds.clone(), target.clone())}, (128, *RADAR[1:])
    yield Comparison("RainNet preset", stf.presets.rainnet, partial(fields.rain, 8, *RAINNET[1:]), copy, (None, None))
    yield Comparison("MSE and MAE", errors, partial(fields.images, *large), copy, near_a_copy)
    yield Comparison(
        "CSI, 6 thresholds", partial(stf.CSI, thresholds=BYTES), partial(fields.vil, *large), copy, near_a_copy
    )


def _given(calls, **options):
    return {name: partial(call, **options) for name, call in calls.items()}
