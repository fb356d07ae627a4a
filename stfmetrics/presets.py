"""Ready suites. Each takes `only=[...]`, to keep some of its keys, and the options that every metric takes."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch

from stfmetrics import seaice
from stfmetrics.core import options as check
from stfmetrics.core.metric import BaseDailyMetric
from stfmetrics.core.suite import Suite
from stfmetrics.enso import NinoCorrelation, NinoRMSE
from stfmetrics.metrics import contingency
from stfmetrics.metrics.correlation import AnomalyCorrelation, Correlation
from stfmetrics.metrics.crps import CRPS
from stfmetrics.metrics.ensemble import RankHistogram, SpreadSkillRatio
from stfmetrics.metrics.errors import MAE, MSE, PSNR, RMSE, Bias
from stfmetrics.metrics.fss import FSS
from stfmetrics.metrics.lpips import LPIPS
from stfmetrics.metrics.probability import BrierScore
from stfmetrics.metrics.reliability import Reliability
from stfmetrics.metrics.scale import BYTE_RANGE
from stfmetrics.metrics.ssim import SSIM
from stfmetrics.metrics.threshold_means import MeanCSI, MeanHSS, sevir_thresholds
from stfmetrics.rainnet.combined import COMPONENTS, PDEM, PEM, component_options
from stfmetrics.seaice.area import ICE_THRESHOLD
from stfmetrics.weather import Activity, WindVectorRMSE
from stfmetrics.weather.grid import map_coordinates, named_regions, weights_of_rows

__all__ = ["basic", "ensemble", "enso", "nowcast", "rainnet", "sea_ice", "sevir", "video", "weather"]

Members = dict[str, Callable[..., BaseDailyMetric]]
Only = str | Sequence[str] | None

_SEVIR_POOLS = (4, 16)


def _suite(members: Members, only: Only, options: Mapping[str, Any], **preset: Any) -> Suite:
    keys = members if only is None else check.one_or_many(only, "only", partial(check.choice, choices=members))[0]
    return Suite({key: members[key](**options) for key in keys}, preset=preset)


def basic(*, only: Only = None, **options: Any) -> Suite:
    """`rmse`, `mae`, `bias` and `correlation`, for any quantity."""
    members: Members = {"rmse": RMSE, "mae": MAE, "bias": Bias, "correlation": Correlation}
    return _suite(members, only, options, preset="basic")


def sea_ice(
    *,
    threshold: float = ICE_THRESHOLD,
    pixel_size: float | None = None,
    cell_area: Any = None,
    neighbourhood_size: Any = 5,
    only: Only = None,
    **options: Any,
) -> Suite:
    """The eleven sea-ice scores, for concentration from 0 to 1.

    Args:
        threshold: Ice is a concentration above this.
        pixel_size: The side of every cell in km. It is 25 unless `cell_area` is given.
        cell_area: (H, W) in km2, for the scores in km and km2.
        neighbourhood_size: The odd window of `fss`, or a list of them.
    """
    in_km: dict[str, Any] = {"threshold": threshold, "cell_area": cell_area} | (
        {} if pixel_size is None else {"pixel_size": pixel_size}
    )
    members: Members = {
        "mae": seaice.MAEPerForecastDay,
        "rmse": seaice.RMSEPerForecastDay,
        "mean_target": seaice.SpatialMeanGroundTruthPerForecastDay,
        "mean_prediction": seaice.SpatialMeanPredictionPerForecastDay,
        "accuracy": partial(seaice.IceNetAccuracyPerForecastDay, threshold=threshold),
        "sie_error": partial(seaice.SeaIceExtentErrorPerForecastDay, **in_km),
        "iiee": partial(seaice.IntegratedIceEdgeErrorPerForecastDay, **in_km),
        "diiee": partial(seaice.DistanceAveragedIceEdgeErrorPerForecastDay, **in_km),
        "fss": partial(
            seaice.FractionalSkillScorePerForecastDay, threshold=threshold, neighbourhood_size=neighbourhood_size
        ),
        "centroid_error": seaice.CentroidErrorPerForecastDay,
        "ssim": seaice.SSIMPerForecastDay,
    }
    return _suite(members, only, options, preset="sea_ice")


def video(
    *, protocol: str = "standard", data_range: float = 1.0, lpips: Any = False, only: Only = None, **options: Any
) -> Suite:
    """`mse`, `mae`, `psnr` and `ssim`, for Moving MNIST, TrafficBJ and Human3.6M.

    Args:
        protocol: "standard" is the textbook recipe. "openstl" and "predrnn" reproduce those codebases.
        data_range: 1.0 for data in [0, 1], or 255 for bytes.
        lpips: True adds `lpips`, on AlexNet. Another `net` of `LPIPS`, by name or as a module, does too.
    """
    data_range = check.number(data_range, "data_range", above=0)
    clipped = {"rescale": data_range, "clip": True}
    as_bytes = {**clipped, "as_bytes": True, "data_range": BYTE_RANGE}
    box = {"window": "uniform", "window_size": 7, "sample_covariance": True}
    protocols: dict[str, tuple[dict[str, Any], ...]] = {
        "standard": ({}, {"data_range": data_range}, {"data_range": data_range}),
        # OpenSTL leaves the range to scikit-image, which takes floats to run from -1 to 1.
        "openstl": (
            {"rescale": data_range, "reduction": "frame_sum"},
            {**clipped, "data_range": 1},
            {**clipped, **box, "data_range": 2},
        ),
        "predrnn": ({**clipped, "reduction": "frame_sum"}, as_bytes, {**as_bytes, **box}),
    }
    errors, psnr, ssim = protocols[check.choice(protocol, "protocol", protocols)]
    members: Members = {
        "mse": partial(MSE, **errors),
        "mae": partial(MAE, **errors),
        "psnr": partial(PSNR, **psnr),
        "ssim": partial(SSIM, **ssim),
    }
    is_network = isinstance(lpips, str | torch.nn.Module)
    if is_network or check.flag(lpips, "lpips"):
        members["lpips"] = partial(LPIPS, net=lpips if is_network else "alex", data_range=data_range)
    return _suite(members, only, options, preset="video", protocol=protocol)


def sevir(*, protocol: str = "standard", data_range: float = BYTE_RANGE, only: Only = None, **options: Any) -> Suite:
    """`mse`, `mae`, `ssim`, `csi`, `pod`, `hss`, `csi_m`, `csi_m_pool4` and `csi_m_pool16`, for SEVIR's VIL.

    Args:
        protocol: "standard", or one that reproduces a codebase, where an event is `>=`: "earthformer", "diffcast",
            which adds `hss_m`, or "cascast", which takes an ensemble and adds that, mean pooling and CRPS.
        data_range: 255 for bytes, or 1.0 for bytes / 255.
    """
    data_range = check.number(data_range, "data_range", above=0)
    protocol = check.choice(protocol, "protocol", ["standard", "earthformer", "diffcast", "cascast"])
    # A truncated byte reaches a threshold just when its value does, so DiffCast's events need no more than this.
    inclusive: dict[str, Any] = {"inclusive": protocol != "standard"}
    events: dict[str, Any] = {"thresholds": sevir_thresholds(data_range), "expected_range": data_range, **inclusive}
    errors: dict[str, Any] = {"rescale": None if protocol == "standard" else data_range}
    ssim: dict[str, Any] = {"data_range": data_range}
    means: dict[str, Any] = {"data_range": data_range, **inclusive}
    pooled = means
    if protocol == "diffcast":
        clipped = {"rescale": data_range, "clip": "both"}
        errors, ssim = {**clipped, "scale": BYTE_RANGE}, {**clipped, "data_range": 1}
        means, pooled = {**means, "over_leads": "mean"}, {**pooled, "remainder": "pad"}
    members: Members = {
        "mse": partial(MSE, **errors),
        "mae": partial(MAE, **errors),
        "ssim": partial(SSIM, **ssim),
        "csi": partial(contingency.CSI, **events),
        "pod": partial(contingency.POD, **events),
        "hss": partial(contingency.HSS, **events),
        "csi_m": partial(MeanCSI, **means),
        **{f"csi_m_pool{size}": partial(MeanCSI, pool=size, **pooled) for size in _SEVIR_POOLS},
    }
    if protocol in ("diffcast", "cascast"):
        members["hss_m"] = partial(MeanHSS, **means)
    if protocol == "cascast":
        members |= {f"csi_m_avg{size}": partial(MeanCSI, pool=size, pooling="mean", **pooled) for size in _SEVIR_POOLS}
        members["crps"] = crps = partial(CRPS, gaussian=True, rescale=data_range)
        for word, pooling in (("avg", "mean"), ("max", "max")):
            members |= {f"crps_{word}{size}": partial(crps, pool=size, pooling=pooling) for size in _SEVIR_POOLS}
        options = {"layout": CRPS.default_layout, **options}
    return _suite(members, only, options, preset="sevir", protocol=protocol)


def enso(
    *, lat: Any = None, lon: Any = None, box: Any = "nino34", months: int = 3, only: Only = None, **options: Any
) -> Suite:
    """`mse`, `mae`, `nino34_correlation`, `nino34_weighted_correlation` and `nino34_rmse`, for SST anomalies.

    The options are those of `NinoCorrelation`. Without `lat` and `lon` the grid is ICAR-ENSO's.
    """
    index = {"lat": lat, "lon": lon, "box": box, "months": months}
    members: Members = {
        "mse": MSE,
        "mae": MAE,
        "nino34_correlation": partial(NinoCorrelation, **index),
        "nino34_weighted_correlation": partial(NinoCorrelation, weighted=True, **index),
        "nino34_rmse": partial(NinoRMSE, **index),
    }
    return _suite(members, only, options, preset="enso")


def nowcast(
    *,
    thresholds: Any = (0.1, 1.0, 5.0),
    windows: Any = (5, 17, 33),
    inclusive: bool = False,
    below: bool = False,
    only: Only = None,
    **options: Any,
) -> Suite:
    """`mae`, `rmse`, `bias`, `csi`, `pod`, `far`, `ets`, `hss`, `frequency_bias` and `fss`, for radar nowcasts.

    Args:
        thresholds: In the data's units. The defaults suit mm/h.
        windows: The sizes of the FSS windows, in cells.
        inclusive: A value at a threshold is an event too.
        below: An event is a value under a threshold.
    """
    events = {"thresholds": thresholds, "inclusive": inclusive, "below": below}
    members: Members = {
        "mae": MAE,
        "rmse": RMSE,
        "bias": Bias,
        "csi": partial(contingency.CSI, **events),
        "pod": partial(contingency.POD, **events),
        "far": partial(contingency.FAR, **events),
        "ets": partial(contingency.ETS, **events),
        "hss": partial(contingency.HSS, **events),
        "frequency_bias": partial(contingency.FrequencyBias, **events),
        "fss": partial(FSS, windows=windows, **events),
    }
    return _suite(members, only, options, preset="nowcast")


def rainnet(
    *,
    amo: Mapping[str, float] | None = None,
    reduction: str = "rms",
    scope: str = "sample",
    only: Only = None,
    **options: Any,
) -> Suite:
    """`mppe`, `hrre`, `cpmse`, `ammd`, `hrts`, `cmd`, `pem` and `pdem`, for rain rates in mm/h.

    It takes the options of those scores: `pixel_size`, `step_hours`, `heavy_threshold`, `quantile` and `system` too.
    """
    own: dict[str, Any] = {"reduction": reduction, "scope": scope}
    members: Members = {key: partial(metric, **component_options(key, **own)) for key, metric in COMPONENTS.items()}
    members |= {"pem": partial(PEM, amo=amo, **own), "pdem": partial(PDEM, amo=amo)}
    return _suite(members, only, options, preset="rainnet")


def ensemble(
    *,
    thresholds: Any = None,
    inclusive: bool = False,
    below: bool = False,
    fair: bool = False,
    layout: str = "BMTCHW",
    per_channel: bool = True,
    only: Only = None,
    **options: Any,
) -> Suite:
    """`crps`, `spread_skill`, `rank_histogram`, `rmse`, `correlation` and, with thresholds, `brier` and `reliability`.

    Args:
        fair: Use the fair forms of CRPS and the Brier score.
        per_channel: True by default here, since an ensemble's channels usually differ in unit.
    """
    members: Members = {
        "crps": partial(CRPS, fair=fair),
        "spread_skill": SpreadSkillRatio,
        "rank_histogram": RankHistogram,
        "rmse": RMSE,
        "correlation": Correlation,
    }
    if thresholds is not None:
        members["brier"] = partial(BrierScore, thresholds=thresholds, inclusive=inclusive, below=below, fair=fair)
        members["reliability"] = partial(Reliability, thresholds=thresholds, inclusive=inclusive, below=below)
    return _suite(members, only, {"layout": layout, "per_channel": per_channel, **options}, preset="ensemble")


def weather(
    *,
    lat: Any = None,
    lon: Any = None,
    anomalies: bool = False,
    climatology: Any = None,
    wind: Any = None,
    protocol: str = "weatherbenchx",
    layout: str = "BTCHW",
    per_channel: bool = True,
    regions: Any = None,
    only: Only = None,
    **options: Any,
) -> Suite:
    """`rmse`, `mae` and `bias` of each channel, weighed by latitude, for global weather.

    With M in the layout it adds the fair `crps` and `spread_skill`. Name the channels with `channels=`.

    Args:
        lat, lon: In degrees, for each row and column, or for each point. Points weigh alike unless they have
            `weights`, which on a grid replace those of `lat`. Only named regions need `lon`.
        anomalies: Add `acc` and `activity`. They need a `climatology`, here or in `update`.
        climatology: As for `AnomalyCorrelation`. It implies `anomalies`.
        wind: Add `wind_rmse` of a pair of channels, such as `("u10", "v10")`, or of each in a dict of pairs.
        protocol: "weatherbenchx" pools ACC over starts. "weatherbench2" averages each start's ACC, and lets the
            first and last rows reach to the poles.
        regions: Masks as usual, or names from `stf.weather.REGIONS`, or "all" of them.
    """
    older = check.choice(protocol, "protocol", ["weatherbenchx", "weatherbench2"]) == "weatherbench2"
    points = "P" in str(layout)
    if options.get("weights") is None and not points:
        options["weights"] = weights_of_rows(lat, to_poles=older)
    # Not every member takes these.
    of_one = {name: options.pop(name) for name in ("members", "select") if name in options}
    members: Members = {key: partial(cls, **of_one) for key, cls in (("rmse", RMSE), ("mae", MAE), ("bias", Bias))}
    if check.flag(anomalies, "anomalies") or climatology is not None:
        by_start = {"average": "frames"} if older and not options.get("per_cell") else {}
        members["acc"] = partial(AnomalyCorrelation, climatology=climatology, **by_start, **of_one)
        members["activity"] = partial(Activity, climatology=climatology, **of_one)
    if wind is not None:
        members["wind_rmse"] = partial(WindVectorRMSE, wind=wind, members=of_one.get("members"))
    if "M" in str(layout):
        members["crps"] = partial(CRPS, fair=True, select=of_one.get("select"))
        members["spread_skill"] = partial(SpreadSkillRatio, select=of_one.get("select"))
    options |= {"layout": layout, "per_channel": per_channel, "regions": named_regions(regions, lat, lon, points)}
    suite = _suite(members, only, options, preset="weather", protocol=protocol)
    suite.coords = map_coordinates(lat, lon, points)
    return suite
