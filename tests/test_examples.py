"""Each example runs on generated data and on the real record, and prints numbers that make sense."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
ICE, RADAR = "seaice_nsidc_2017.nc", "radar_meteoswiss.nc"


def tables(output):
    """The printed tables, each as a dict of column name to a dict of row label to value."""
    found = []
    for paragraph in output.strip().split("\n\n"):
        (_, *columns), *rows = (line.split() for line in paragraph.splitlines())
        if rows:
            found.append({name: {row[0]: float(row[i]) for row in rows} for i, name in enumerate(columns, 1)})
    return found


def curve(column):
    return np.array([value for label, value in column.items() if label != "overall"])


def rises(values):
    return len(values) > 1 and (np.diff(values) > 0).all()


@pytest.fixture
def run(request, monkeypatch, capsys):
    """Run an example in this process, on some files of the real data."""

    def run(name, *files):
        paths = [str(request.getfixturevalue("data") / file) for file in files if file]
        monkeypatch.syspath_prepend(EXAMPLES)
        monkeypatch.setattr(sys, "argv", [name, *paths])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        printed = tables(capsys.readouterr().out)
        assert all(np.isfinite(list(column.values())).all() for table in printed for column in table.values())
        return printed

    return run


@pytest.mark.parametrize("file", [None, ICE])
def test_sea_ice_persistence_worsens_as_the_ice_melts(run, request, file):
    (table,) = run("sea_ice.py", file)
    assert len(table) == 11
    assert list(table["iiee"]) == [*"1234567", "overall"]
    assert rises(curve(table["iiee"])) and rises(-curve(table["ssim"]))
    assert (curve(table["sie_error"]) > 0).all()
    if file:
        record = xarray.load_dataset(request.getfixturevalue("data") / file)
        ice = record["ice_conc"].values.round(3)
        start, next_day = ice[:-7], ice[1:-6]
        wrong = ((start > 0.15) != (next_day > 0.15)) & (start <= 1) & (next_day <= 1)
        assert table["iiee"]["1"] == pytest.approx(wrong.mean(0).ravel() @ record["cell_area"].values.ravel(), abs=1)


def test_two_ranks_print_the_same_sea_ice_table_once(run):
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    command = [*launch, "--nproc-per-node", "2", EXAMPLES / "sea_ice.py"]
    ranks = subprocess.run(command, capture_output=True, text=True, timeout=180)
    assert ranks.returncode == 0, ranks.stderr
    # Older versions of Gloo greet on standard output.
    own = "\n".join(line for line in ranks.stdout.splitlines() if "peer ranks" not in line)
    assert tables(own.strip()) == run("sea_ice.py")


@pytest.mark.parametrize("file", [None, ICE])
def test_sea_ice_regions_add_up_and_have_intervals(run, file):
    iiee, rmse = run("sea_ice_regions.py", file)
    *sectors, everywhere = iiee["damped"].values()
    assert sum(sectors) == pytest.approx(everywhere, rel=1e-4)
    for table in (iiee, rmse):
        assert rises(np.array([curve(table[name]) for name in ("low", "difference", "high")]).T)
        assert (curve(table["skill"]) * curve(table["difference"]) < 0).all()
    if file:
        assert iiee["high"]["Canadian"] < 0


def test_video_protocols_disagree(run):
    (table,) = run("video.py")
    assert table["mse"]["openstl"] == pytest.approx(64 * 64 * table["mse"]["standard"], rel=1e-3)
    assert len(set(table["ssim"].values())) == 3


def test_video_prints_what_the_papers_code_does(run, reference_values):
    (table,) = run("video.py", "moving_mnist_convlstm.npz")
    for protocol, scores in reference_values["video_real"].items():
        assert {key: table[key][protocol] for key in scores} == pytest.approx(scores, rel=1e-3)


def test_sevir_csi_m_is_the_mean_over_thresholds(run):
    by_lead, by_threshold = run("sevir.py")
    assert list(by_threshold["csi"]) == ["16.0", "74.0", "133.0", "160.0", "181.0", "219.0"]
    assert by_lead["csi_m"]["overall"] == pytest.approx(curve(by_threshold["csi"]).mean(), abs=1e-3)
    assert rises(-curve(by_lead["csi_m"]))


@pytest.mark.parametrize("file", [None, "sst_ersstv5.nc"])
def test_enso_persistence_fades_within_a_year(run, file):
    correlation = run("enso.py", file)[0]["nino34_correlation"]
    assert correlation["1"] > 0.8 and correlation["12"] < 0.3
    assert correlation["overall"] == pytest.approx(curve(correlation).mean(), abs=1e-3)


@pytest.mark.parametrize("file", [None, RADAR])
def test_nowcast_skill_falls_with_lead_and_threshold_and_rises_with_the_window(run, file):
    by_lead, by_threshold, fss = run("nowcast.py", file)
    assert rises(curve(by_lead["rmse"])) and rises(-curve(by_threshold["csi"]))
    assert rises([column["1.0"] for column in fss.values()])


@pytest.mark.parametrize("file", [None, RADAR])
def test_a_generative_nowcast_beats_persistence(run, file):
    table, value = run("generative_nowcast.py", file)
    ours, held = table["generative"], table["persistence"]
    assert all(ours[key] < held[key] for key in ours if key.startswith(("crps", "energy", "rps", "brier")))
    assert ours["roc_area"] > held["roc_area"] > 0.5 and ours["spread_skill"] > held["spread_skill"] == 0
    assert ours["crps_mean16"] < ours["crps_mean4"] < ours["crps"] < ours["crps_max4"] < ours["crps_max16"]
    assert (curve(value["generative"]) > curve(value["persistence"])).all()


def test_the_generated_ensemble_has_half_the_spread_it_needs(run):
    by_lead, ranks = run("ensemble.py")
    assert by_lead["spread_skill"]["overall"] == pytest.approx(0.5, abs=0.02)
    assert ranks["share"]["0"] > 2 * ranks["share"]["2"] < ranks["share"]["4"]


def test_the_mjo_ensemble_is_aligned_with_its_observations(run):
    by_lead, _ = run("ensemble.py", "mjo_forecast.nc", "mjo_observed.nc")
    # The correlations that are recorded with the data.
    assert curve(by_lead["correlation"])[:4] == pytest.approx([0.978, 0.857, 0.646, 0.431], abs=1e-3)


@pytest.mark.parametrize("file", [None, RADAR])
def test_bicubic_restores_rain_better_than_nearest(run, file):
    (table,) = run("rainnet.py", file)
    assert list(table)[:8] == ["mppe", "hrre", "cpmse", "ammd", "hrts", "cmd", "pem", "pdem"]
    for key in ("pem", "pdem", "rmse"):
        assert 0 < table[key]["bicubic"] < table[key]["nearest"]


def test_a_wrong_file_is_named(monkeypatch, capsys, tmp_path):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr(sys, "argv", ["nowcast.py", str(tmp_path / "other.nc")])
    with pytest.raises(SystemExit):
        runpy.run_path(str(EXAMPLES / "nowcast.py"), run_name="__main__")
    assert "there is no file" in capsys.readouterr().err
    xarray.Dataset({"snow": ("x", [1.0])}).to_netcdf(tmp_path / "other.nc")
    with pytest.raises(SystemExit, match="has no variable 'rain_rate'"):
        runpy.run_path(str(EXAMPLES / "nowcast.py"), run_name="__main__")


@pytest.mark.parametrize("file", [None, RADAR])
def test_a_soft_fss_in_the_loss_keeps_more_heavy_rain(run, file):
    (table,) = run("soft_fss_training.py", file)
    plain, mixed = table["mse"], table["mse+fss"]
    assert max(plain["rmse"], mixed["rmse"]) < table["persistence"]["rmse"]
    assert mixed["fss"] > plain["fss"]
    assert abs(mixed["frequency_bias"] - 1) < abs(plain["frequency_bias"] - 1)
