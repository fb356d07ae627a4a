"""The examples of maps and of a weather rollout."""

import csv

import numpy as np
import pytest
import xarray as xr
from matplotlib.image import imread

from tests import test_examples, test_lightning
from tests.test_examples import ICE, curve, rises

run, pytestmark = test_examples.run, test_lightning.pytestmark


@pytest.mark.parametrize("file", [None, ICE])
def test_the_sea_ice_map_and_its_months(run, request, tmp_path, monkeypatch, file):
    monkeypatch.chdir(tmp_path)
    (table,) = run("sea_ice_map.py", file)
    assert list(table) == ["Jun", "Jul", "worst_cell"]
    assert rises(curve(table["Jun"])) and imread("sea_ice_map.png").std() > 0.1
    if file:
        record = xr.load_dataset(request.getfixturevalue("data") / file)
        ice = record.ice_conc.where((record.ice_conc <= 1.002) & ~(record.ice_conc > 1.002).any("time"))
        errors = abs(ice[7:] - ice[:-7].values)
        assert table["worst_cell"]["7"] == pytest.approx(float(errors.mean("time").max()), rel=1e-3)
        july = errors[errors.time.dt.month == 7].weighted(record.cell_area).mean()
        assert table["Jul"]["7"] == pytest.approx(float(july), rel=1e-3)


def test_the_trained_rollout_beats_persistence_in_physical_units(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, persistence = run("weather_rollout.py")
    for key in ("z500_rmse", "t850_rmse", "wind_rmse"):
        assert rises(curve(model[key])) and (curve(model[key]) < curve(persistence[key])).all()
    # Anomalies of deviation 700 and correlation r differ by 700 sqrt(2 - 2 r).
    expected = 700 * np.sqrt(2 - 2 * curve(persistence["z500_acc"]))
    assert curve(persistence["z500_rmse"]) == pytest.approx(expected, rel=0.15)
    with (tmp_path / "lightning_logs/version_0/metrics.csv").open() as file:
        last = list(csv.DictReader(file))[-1]
    assert float(last["val/model/rmse/lead_6/global/z500"]) == pytest.approx(model["z500_rmse"]["36"], rel=1e-3)
    assert not any("tropics" in name for name in last)
