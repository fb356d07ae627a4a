"""Global weather: WeatherBench's own numbers, and slow formulas on other inputs."""

import math

import numpy as np
import pytest
import torch

import stfmetrics as stf
from stfmetrics.weather import SEEPS, WindVectorRMSE, ZonalSpectrum, regions
from tests.catalogue import assert_same, drifting_fields, scored
from tests.more_reference import peer_case, peer_value
from tests.reference import assert_matches

LAT, LON = np.linspace(-90, 90, 25), np.arange(48) * 7.5


def preset(case, **options):
    return stf.presets.weather(lat=case["lat"], lon=case["lon"], channels=case["channels"], **options)


def assert_near(actual, expected):
    """To 1e-6 of each channel's largest value, since a bias may be near 0."""
    scale = np.abs(expected).max(0)
    np.testing.assert_allclose(np.asarray(actual) / scale, expected / scale, rtol=0, atol=1e-6)


def test_weatherbench_2():
    case = peer_case("globe")
    suite = preset(case, protocol="weatherbench2", anomalies=True, wind=("u10", "v10"))
    for part in (slice(2), slice(2, 5)):
        suite.update(case["preds"][part], case["target"][part], climatology=case["climatology"][part])
    for key in ("rmse", "mae", "bias", "acc", "wind_rmse"):
        assert_near(suite.compute()[key], peer_value(f"wb2_{key}"))
    ensemble = scored(preset(case, protocol="weatherbench2", layout="BMTCHW"), case["members"], case["target"])
    assert list(ensemble) == ["rmse", "mae", "bias", "crps", "spread_skill"]
    assert_matches(ensemble.compute()["crps"], peer_value("wb2_crps"))


def test_weatherbench_2s_regions_map_and_spectra():
    case = peer_case("globe")
    fields, names = (
        (case["preds"], case["target"]),
        ["global", "tropics", "northern-hemisphere", "europe", "north-america"],
    )
    assert_matches(scored(preset(case, regions=names), *fields).compute()["rmse"], peer_value("wb2_rmse_regions"))
    maps = scored(preset(case, per_cell=True, select="t2m", units={"t2m": "K"}), *fields).result()
    assert_matches(maps.per_lead["rmse"], peer_value("wb2_rmse_map"))
    assert maps.to_xarray().rmse.attrs["units"] == "K" and maps.to_xarray().lat[0] == -90
    spectra = scored(ZonalSpectrum(lat=case["lat"], channels=case["channels"], select="u10"), *fields).result()
    assert spectra.axes["wavenumber"] == tuple(range(19))
    for place, name in enumerate(spectra.axes["field"]):
        assert_matches(spectra.per_lead[:, place], peer_value(f"wb2_zonal_spectrum_{name}"))


def test_weatherbench_x():
    case = peer_case("globe")
    scores = scored(preset(case, climatology=case["climatology"]), case["preds"], case["target"]).compute()
    assert_matches(scores["acc"], peer_value("wbx_acc"))
    assert_matches(scores["activity"], peer_value("wbx_activity"))
    rain = peer_case("rain")
    maps, weights = (
        {name: rain[name] for name in ("dry_fraction", "heavy_threshold")},
        stf.latitude_weights(rain["lat"]),
    )
    for given, passed in ((maps, {}), ({}, maps)):
        metric = scored(SEEPS(weights=weights, **given), rain["preds"], rain["target"], **passed)
        assert_matches(metric.compute(), peer_value("wbx_seeps"))


@pytest.mark.parametrize("layout", ["BTCHW", "BMTCHW"])
def test_the_preset_denormalises_its_climatology_and_scores_points_as_the_grid(layout):
    preds, target = drifting_fields(3, 2, (25, 48), members=3 if "M" in layout else None, channels=4)
    normal = target.mean((0, 1), keepdim=True)
    mean, std = torch.tensor([[5e4, 280, 1, -1], [3e3, 20, 5, 4]], dtype=torch.float64)[..., None, None]
    shared = {"anomalies": True, "wind": {"low": (2, 3), "odd": (1, 0)}, "regions": "all", "protocol": "weatherbench2"}
    expected = stf.presets.weather(lat=LAT, lon=LON, layout=layout, **shared)
    expected.update(preds * std + mean, target * std + mean, climatology=normal * std + mean)
    on_grid = stf.presets.weather(lat=LAT, lon=LON, layout=layout, denormalize=(mean, std), **shared)
    on_grid.update(preds, target, climatology=normal)
    lat, lon = (x.flatten() for x in np.meshgrid(LAT, LON, indexing="ij"))
    shared |= {"weights": stf.latitude_weights(LAT).expand(25, 48).flatten(), "denormalize": (mean, std)}
    on_points = stf.presets.weather(lat=lat, lon=lon, layout=layout.replace("HW", "P"), **shared)
    on_points.update(preds.flatten(-2), target.flatten(-2), climatology=normal.flatten(-2))
    assert expected.result().axes["wind_rmse"]["channel"] == ("low", "odd")
    for key, values in expected.compute().items():
        for suite in (on_grid, on_points):
            for channel, found in enumerate(suite.compute()[key].unbind(-1)):
                assert_same(found, values[..., channel], 5e-6)


def test_a_climatology_that_was_not_normalised_gets_a_warning():
    preds, target = drifting_fields(3, 2)
    metric = stf.AnomalyCorrelation(climatology=np.full((24, 48), 288.0), denormalize=(280, 20))
    with pytest.warns(UserWarning, match="pass it on the scale of `target`"):
        scored(metric, preds, target).compute()


def test_the_protocols_differ_in_the_outer_rows():
    lat = [-60.0, 0.0, 30.0]
    for to_poles, edges in ((False, [-90, -30, 15, 45]), (True, [-90, -30, 15, 90])):
        areas = np.diff(np.sin(np.deg2rad(edges)))
        assert_matches(stf.latitude_weights(lat, to_poles=to_poles)[:, 0], areas / areas.mean())
        assert_matches(stf.latitude_weights(lat[::-1], to_poles=to_poles)[:, 0], areas[::-1] / areas.mean())


def test_regions_include_their_bounds_in_either_convention_and_on_points():
    lat, lon = np.arange(90, -90.1, -2.5), np.arange(0, 360, 2.5)
    masks = regions(lat, lon)
    assert list(masks) == list(stf.weather.REGIONS) and len(masks) == 13 and masks["global"].all()
    assert [int(masks[name].sum()) for name in ("europe", "ausnz", "tropics")] == [17 * 23, 14 * 23, 17 * 144]
    assert masks["extra-tropics"].equal(masks["northern-hemisphere"] | masks["southern-hemisphere"])
    flat = [x.flatten() for x in np.meshgrid(lat, lon, indexing="ij")]
    for name, mask in masks.items():
        assert regions(lat, np.float32(lon - 180))[name].equal(mask.roll(72, 1))
        assert regions(*flat, name)[name].equal(mask.flatten())
    assert regions([0, 50], [0, 10], "europe")["europe"].shape == (2, 2)
    assert regions([0, 50], [0, 10], "europe", points=True)["europe"].tolist() == [False, True]


def test_a_wind_counts_where_both_components_are_observed_and_either_can_break_it():
    preds, target = drifting_fields(3, 2, channels=3)
    target[0, 0, 0, :9] = target[0, 0, 2, :, :9] = math.nan
    squares = (preds - target).double().square()[:, :, [0, 2]].sum(2)
    options = {"wind": ("v", "u"), "channels": ["u", "t", "v"]}
    assert_same(WindVectorRMSE(**options)(preds, target), squares.nanmean((0, 2, 3)).sqrt())
    assert_same(WindVectorRMSE(per_cell=True, **options)(preds, target), squares.nanmean(0).sqrt())
    preds[1, 1, 0, 5, 5] = math.nan
    assert WindVectorRMSE(**options)(preds, target).isnan().tolist() == [False, True]


def test_seeps_follows_its_table_with_ties_and_bounds():
    amounts, d = torch.tensor([0.25, 1.0, 5.0]), 0.4
    table = [[0, 1 / (1 - d), 4 / (1 - d)], [1 / d, 0, 3 / (1 - d)], [1 / d + 3 / (2 + d), 3 / (2 + d), 0]]
    fields = amounts[:, None].expand(3, 3), amounts.expand(3, 3)
    metric = SEEPS(dry_fraction=d, heavy_threshold=5, layout="HW", per_cell=True)
    assert_same(metric(*fields)[0], torch.tensor(table) / 2)
    shares = torch.tensor([0.09, 0.1, 0.85, 0.86, math.nan, 0.5])
    metric = SEEPS(dry_fraction=shares, heavy_threshold=[5.0] * 5 + [math.nan], layout="P", per_cell=True)
    assert metric(torch.ones(6).double(), torch.zeros(6)).isfinite().tolist() == [[0, 1, 1, 0, 0, 0]]


@pytest.mark.parametrize("columns", [45, 48])
def test_a_zonal_spectrum_is_the_mean_over_the_bands_whole_rows(columns):
    preds, target = drifting_fields(2, 1, (25, columns))
    target[1, 0, 0, 5, 7] = math.nan
    lon = np.roll(np.arange(columns) * 360 / columns, 9)
    found = scored(ZonalSpectrum(lat=LAT, band=(15, 60), lon=lon), preds, target).compute()[0, 0]
    rows = [(n, i) for n in range(2) for i in range(25) if 15 < abs(LAT[i]) < 60 and (n, i) != (1, 5)]
    energy = [
        abs(np.fft.rfft(preds[n, 0, 0, i].double(), norm="forward")) ** 2 * np.cos(np.deg2rad(LAT[i])) for n, i in rows
    ]
    assert_matches(found, np.mean(energy, 0) * 2 * np.pi * 6_367_500 * ([1] + [2] * (columns // 2)))


def test_regions_that_overlap_in_any_way_equal_masks():
    preds, target = drifting_fields(2, 2, (37, 128))
    masks = regions(np.linspace(-90, 90, 37), np.arange(128) * 360 / 128)
    for cls, options in ((stf.MAE, {}), (stf.CentroidError, {}), (stf.Wasserstein, {"bins": np.linspace(0, 1, 50)})):
        together = scored(cls(regions=masks, **options), preds, target).compute()
        for place, mask in enumerate(masks.values()):
            assert_same(together[:, place], scored(cls(mask=mask, **options), preds, target).compute(), 1e-5)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ZonalSpectrum(lat=LAT, lon=np.arange(48)), "circles the globe"),
        (lambda: ZonalSpectrum(lat=LAT, lon=np.linspace(0, 360, 48)), "circles the globe"),
        (lambda: ZonalSpectrum(lat=np.linspace(35, 59, 25)), "circles the globe"),
        (lambda: ZonalSpectrum(lat=LAT[1:]), "24 latitudes"),
        (lambda: ZonalSpectrum(lat=LAT, band=(30, 35)), "with a row between"),
        (lambda: ZonalSpectrum(), "`lat` must be"),
        (lambda: WindVectorRMSE(wind=("u", "w"), channels=["u", "v"]), "unknown channel 'w'. Choose from"),
        (lambda: WindVectorRMSE(wind=("u", "v")), "Name the channels"),
        (lambda: WindVectorRMSE(wind=(0, 2)), "position 2 is selected, but the data has 2"),
        (lambda: WindVectorRMSE(wind="u"), "must be two channels"),
        (lambda: SEEPS(dry_fraction=np.full((25, 48), 40.0), heavy_threshold=5), "percent"),
        (lambda: SEEPS(dry_fraction=0.4, heavy_threshold=0.005), "for metres"),
        (lambda: SEEPS(dry_fraction=0.4), "needs `heavy_threshold`"),
        (lambda: stf.presets.weather(lat=LAT, anomalies=True), "needs `climatology`"),
        (lambda: stf.presets.weather(), "Pass each row's `lat`"),
        (lambda: stf.presets.weather(lat=LAT, regions="all"), "need both `lat` and `lon`"),
        (lambda: stf.presets.weather(lat=LAT, lon=LON, regions=["mars"]), "'mars'. Choose from 'global'"),
    ],
)
def test_bad_input_is_named(build, message):
    with pytest.raises(ValueError, match=message):
        build().update(*drifting_fields(2, 2, (25, 48), channels=2))
