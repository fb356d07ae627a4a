"""Correlations, the Nino scores, and global grids."""

import math

import numpy as np
import pytest
import torch
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import stfmetrics as stf
from tests import reference
from tests.catalogue import assert_same, coast, drifting_fields, scored
from tests.reference import assert_matches


def numpy_correlation(preds, target):
    return np.corrcoef(preds.flatten().double(), target.flatten().double())[0, 1]


@given(
    offsets=st.tuples(*[st.sampled_from([0, 280, -1e5, 1e6, 1e10])] * 2),
    scale=st.sampled_from([1, 1e-12, 1e-30]),
    dtype=st.sampled_from([torch.float32, torch.float64]),
)
def test_correlation_in_one_sample_batches_at_any_offset_and_scale(offsets, scale, dtype):
    dtype = torch.float64 if 1e10 in offsets else dtype
    fields = drifting_fields(4, 2, channels=2)
    preds, target = (((x.double() + offset) * scale).to(dtype) for x, offset in zip(fields, offsets, strict=True))
    metric = stf.Correlation(land_mask=coast())
    for sample in range(4):
        metric.update(preds[sample, None], target[sample, None])
    assert_matches(metric.overall(), numpy_correlation(preds[..., ~coast()], target[..., ~coast()]))


def test_correlation_of_a_series_one_number_at_a_time():
    preds, target = (1e8 + x.double()[0, 0, 0, 0] for x in drifting_fields(1, 1))
    metric = stf.Correlation(layout="B")
    for pair in zip(preds[:, None], target[:, None], strict=True):
        metric.update(*pair)
    assert_matches(metric.overall(), numpy_correlation(preds, target))


def test_a_lead_that_is_constant_or_explodes_leaves_the_others():
    preds, target = drifting_fields(3, 3)
    preds[:, 1], preds[:, 2] = 0.1, preds[:, 2] * 1e20
    values = stf.Correlation()(preds, target)
    assert values[1].isnan()
    assert_matches(values[::2], [numpy_correlation(preds[:, lead], target[:, lead]) for lead in (0, 2)])


def test_anomaly_correlation_with_latitude_weights():
    preds, target = (280 + x for x in drifting_fields(3, 4))
    normal, weights = 280.3 + 0.1 * drifting_fields(1, 4, seed=1)[1], stf.latitude_weights(np.linspace(90, -90, 24))
    normal[..., 0, 0] = math.nan
    p, t = ((x.double() - normal).nan_to_num() for x in (preds, target))
    pt, pp, tt = ((x * weights).sum((0, 2, 3, 4)) for x in (p * t, p * p, t * t))
    fixed = stf.AnomalyCorrelation(climatology=normal, weights=weights, leads=4)
    for lead in range(4):
        fixed.update(preds[:, lead, None], target[:, lead, None], lead=lead)
    assert_same(fixed.compute(), pt / (pp * tt).sqrt())
    suite = stf.Suite([stf.AnomalyCorrelation(weights=7 * weights), stf.MSE()])
    assert_same(suite(preds, target, climatology=normal)["AnomalyCorrelation"], fixed.compute())
    with pytest.raises(ValueError, match="needs `climatology`"):
        suite.update(preds, target)


def test_latitude_weights():
    centres = np.arange(-87.5, 90, 5)
    assert_matches(
        stf.latitude_weights(centres)[:, 0], np.cos(np.radians(centres)) / np.cos(np.radians(centres)).mean()
    )
    assert_matches(stf.latitude_weights([90, 0, -90])[:, 0], 1.5 * np.array([1 - 0.5**0.5, 2**0.5, 1 - 0.5**0.5]))
    for bad in ([0, 100], [0, 10, 5], [[0, 1]]):
        with pytest.raises(ValueError, match="one latitude for each row"):
            stf.latitude_weights(bad)


def test_enso_matches_earthformer_in_small_batches():
    preds, target = reference.enso_formula()
    suite = stf.presets.enso()
    for start in range(0, 20, 3):
        suite.update(preds[start : start + 3], target[start : start + 3])
    overall = suite.overall()
    assert_matches(
        [overall[f"nino34_{key}"] for key in ("correlation", "weighted_correlation", "rmse")],
        [0.794457553, 2.3979628, 0.67535521],
    )
    assert suite.result().axes["nino34_rmse"]["lead"] == tuple(range(1, 13))
    assert_matches(scored(stf.enso.NinoCorrelation(weighted=True), target, target).overall(), 3.405859)


def test_the_true_index_may_come_from_a_label_file():
    preds, target = reference.enso_formula()
    index = stf.enso.nino_index(target[:, :, 0])
    assert_matches(index[:, 0], target[:, :3, 0, 10:13, 19:30].astype(float).mean((1, 2, 3)))
    labelled = scored(stf.presets.enso(), preds, target * 0, target_index=index).compute()
    assert_same(labelled["nino34_rmse"], stf.enso.NinoRMSE()(preds, target))


def test_the_index_of_ersst_is_noaas(data):
    sst = xr.load_dataset(data / "sst_ersstv5.nc", decode_cf=False)
    times = xr.decode_cf(sst[["time"]]).time.dt
    table = np.genfromtxt(data / "nino_indices_noaa.txt", skip_header=1)
    rows = [
        np.flatnonzero((table[:, 0] == y) & (table[:, 1] == m))[0]
        for y, m in zip(times.year.values, times.month.values, strict=True)
    ]
    field, lat, lon = np.where(sst.sst < -100, np.nan, sst.sst), sst.lat.values, sst.lon.values
    index = stf.enso.nino_index(field, lat=lat, lon=lon, months=1, weights=stf.latitude_weights(lat))
    assert np.abs(index.numpy() - table[rows, 8]).max() < 0.05
    plain = stf.enso.nino_index(field, lat=lat, lon=lon, box="nino4")
    lon_2d, lat_2d = np.meshgrid((np.roll(lon, 90) + 180) % 360 - 180, lat[::-1])
    assert_matches(
        stf.enso.nino_index(np.roll(field, 90, -1)[:, ::-1], lat=lat_2d, lon=lon_2d, box=(-5, 5, 160, -150)), plain
    )
    rmse = stf.enso.NinoRMSE(lat=lat, lon=lon, box="nino4", layout="THW")
    assert_matches(rmse(field * 0, field), plain)


@pytest.mark.parametrize(
    ("options", "shape", "keywords", "cause"),
    [
        ({}, (2, 2, 1, 24, 48), {}, "needs 3 leads"),
        ({}, (2, 3, 1, 20, 48), {}, "Pass the `lat` and `lon`"),
        ({}, (2, 3, 2, 24, 48), {}, "one channel"),
        ({}, (2, 3, 1, 24, 48), {"target_index": torch.zeros(2, 3)}, r"shape \(2, 1\)"),
        ({"lat": range(24), "lon": range(48)}, (2, 3, 1, 24, 48), {}, "no cell in the box"),
        ({"lat": range(24)}, (2, 3, 1, 24, 48), {}, "both `lat` and `lon`"),
        ({"box": "nino5"}, (2, 3, 1, 24, 48), {}, "Unknown `box`"),
    ],
)
def test_bad_enso_input(options, shape, keywords, cause):
    with pytest.raises(ValueError, match=cause):
        stf.presets.enso(**options).update(torch.zeros(shape), torch.zeros(shape), **keywords)
