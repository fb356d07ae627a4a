import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import xarray as xr

import stfmetrics as stf
from stfmetrics._extras import require_extra
from stfmetrics.results.atomic import atomic_path

FORMAT_1 = Path(__file__).parent / "saved" / "format-1.safetensors"
ROWS, COLUMNS = np.mgrid[:16, :16]
LAND = (ROWS < 2) & (COLUMNS < 5)
HALVES = {"north": ROWS < 8, "south": ROWS >= 8}


def waves(first=0, samples=4):
    """Fields from 0 to 1, from a formula, so that no random generator has to stay the same."""
    sample, lead = np.ogrid[first : first + samples, 1:5]
    phase = (sample + 0.3 * lead)[..., None, None, None]
    target = 0.5 + 0.5 * np.sin(ROWS / 3 + phase) * np.cos(COLUMNS / 4 - phase)
    return np.clip(target + 0.05 * lead[..., None, None, None] * np.sin(COLUMNS + 2 * phase), 0, 1), target


def scored(metric, first=0, samples=4, scale=1):
    preds, target = (scale * field for field in waves(first, samples))
    if "M" in next(iter(getattr(metric, "members", {"": metric}).values())).setup.layout.preds:
        preds = np.stack([preds, 0.8 * preds, preds + 0.1], 1)
    metric.update(preds, target, sample_id=np.arange(first, first + samples))
    return metric.result()


def format_1_suite():
    options = {"land_mask": LAND, "leads": [6, 12, 18, 24], "bootstrap": 5}
    members = {
        "rmse": stf.RMSE(regions=HALVES, **options),
        "csi": stf.CSI(thresholds=[0.3, 0.6], **options),
        "correlation": stf.Correlation(**options),
        "psnr": stf.PSNR(data_range=1, **options),
        "iiee": stf.seaice.IntegratedIceEdgeErrorPerForecastDay(**options),
    }
    return stf.Suite(members, preset={"preset": "example"})


def write_format_1():
    """How the kept file was made. Once a release has written this format, the file must never change."""
    scored(format_1_suite()).save(FORMAT_1)


def assert_same(first, second, tolerance=0.0):
    assert (first.single, first.settings, first.axes) == (second.single, second.settings, second.axes)
    assert list(first.scores) == list(second.scores)
    for ours, theirs in zip(first.scores.values(), second.scores.values(), strict=True):
        for name in ("unit", "perfect", "higher_is_better"):
            assert getattr(ours, name) == getattr(theirs, name)
        assert (ours.replicates is None) == (theirs.replicates is None)
        arrays = ([score.per_lead, score.overall, score.replicates or (), score.details] for score in (ours, theirs))
        torch.testing.assert_close(*arrays, rtol=tolerance, atol=tolerance, equal_nan=True)


def through_file(result, folder):
    result.save(folder / "result.safetensors")
    return stf.load(folder / "result.safetensors")


GRID = {"lat": np.linspace(-15, 15, 16), "lon": np.linspace(170, 260, 16)}
CASES = {
    "sea_ice": (lambda: stf.presets.sea_ice(land_mask=LAND, cell_area=600.0 + ROWS, bootstrap=4), 1),
    "video": (lambda: stf.presets.video(protocol="openstl"), 1),
    "sevir": (stf.presets.sevir, 255),
    "enso": (lambda: stf.presets.enso(**GRID), 1),
    "nowcast": (lambda: stf.presets.nowcast(windows=[3, 5], regions=HALVES), 9),
    "rainnet": (stf.presets.rainnet, 30),
    "ensemble": (lambda: stf.presets.ensemble(thresholds=[0.5], weights=stf.latitude_weights(GRID["lat"])), 1),
    "spectrum": (stf.PowerSpectrum, 1),
    "anomalies": (lambda: stf.AnomalyCorrelation(climatology=ROWS / 16, denormalize=(np.ones((1, 1, 1)), 2)), 1),
    "numbered regions": (lambda: stf.MAE(regions={n: n == ROWS // 8 for n in np.arange(2)}), 1),
    "odd names": (lambda: stf.Suite([stf.MAE(regions={"$tensor": LAND, "a.b": ~LAND})], prefix="val/"), 1),
}


@pytest.mark.parametrize(("build", "scale"), CASES.values(), ids=CASES)
def test_a_loaded_result_is_whole_and_merges(build, scale, tmp_path):
    first, second = scored(build(), 0, 2, scale), scored(build(), 2, 2, scale)
    loaded = through_file(first, tmp_path)
    assert_same(loaded, first)
    assert_same(stf.merge([loaded, through_file(second, tmp_path)]), scored(build(), 0, 4, scale), 1e-6)


def test_an_empty_result_loads_and_merges(tmp_path):
    with pytest.warns(UserWarning, match="No batch"):
        empty = stf.RMSE().result()
    full = scored(stf.RMSE())
    assert_same(stf.merge([through_file(empty, tmp_path), full]), full)


def test_format_1_keeps_its_values():
    loaded = stf.load(FORMAT_1)
    preds, target = waves()
    squared = (preds - target)[:, :, 0] ** 2
    expected = [np.sqrt(squared[..., half & ~LAND].mean((0, 2))) for half in HALVES.values()]
    np.testing.assert_allclose(loaded.per_lead["rmse"].T, expected, rtol=1e-6)
    assert loaded.axes["rmse"] == {"lead": (6, 12, 18, 24), "region": ("north", "south")}
    assert_same(loaded, scored(format_1_suite()), 1e-6)


def test_format_1_merges_and_compares_with_a_new_result():
    loaded = stf.load(FORMAT_1)
    assert_same(stf.merge([loaded, scored(format_1_suite(), 4, 3)]), scored(format_1_suite(), 0, 7), 1e-6)
    merged = stf.merge([loaded, scored(format_1_suite(), 4, 3)])
    for bound in stf.compare(merged, scored(format_1_suite(), 0, 7)):
        assert bound["rmse"].abs().max() < 1e-6


def test_a_shared_mask_is_stored_once(tmp_path):
    scored(stf.presets.sea_ice(land_mask=LAND)).save(tmp_path / "ice")
    assert sum(values.shape == LAND.shape for values in safetensors.torch.load_file(tmp_path / "ice").values()) == 1


class Doubled(stf.MAE):
    def __init__(self, *, tool=None, **options):
        super().__init__(**options)

    def score(self, sums):
        return 2 * super().score(sums)


def test_an_unknown_class_opens_and_only_merge_refuses(tmp_path, monkeypatch):
    result = scored(stf.Suite({"own": Doubled(bootstrap=8), "rmse": stf.RMSE(bootstrap=8)}), samples=8)
    result.save(tmp_path / "own")
    with monkeypatch.context() as patch:
        patch.setattr(Doubled, "__module__", "another_package")
        loaded = stf.load(tmp_path / "own")
    assert_same(loaded, result)
    assert not stf.compare(loaded, result)[2]["own"].any()
    with pytest.raises(ValueError, match="formula of 'own' is unknown"):
        stf.merge([loaded])
    assert_same(stf.merge([through_file(loaded, tmp_path)]), result)


def test_an_option_that_cannot_be_stored_costs_only_merging(tmp_path):
    result = scored(Doubled(tool=print))
    loaded = through_file(result, tmp_path)
    assert_same(loaded, result)
    with pytest.raises(ValueError, match="unknown"):
        stf.merge([loaded])


def with_metadata(**changes):
    with safetensors.safe_open(FORMAT_1, "pt") as file:
        return safetensors.torch.save(safetensors.torch.load_file(FORMAT_1), file.metadata() | changes)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: FORMAT_1.read_bytes()[:-9], "cut off"),
        (lambda: FORMAT_1.read_bytes()[:99], "cut off"),
        (bytes, "cut off"),
        (lambda: b"model,score\na,1\n", "not a saved result"),
        (lambda: safetensors.torch.save({"weight": torch.ones(2)}), "not a saved result"),
        (lambda: with_metadata(format_version="3"), "format version 3.*Upgrade"),
        (lambda: with_metadata(content="{}"), "damaged"),
        (lambda: with_metadata(format_version="2"), "checksum"),
        (lambda: FORMAT_1.read_bytes()[:-800] + bytes(800), "numbers have changed"),
    ],
)
def test_bad_files_are_refused(content, message, tmp_path):
    (tmp_path / "bad").write_bytes(content())
    with pytest.raises(ValueError, match=message):
        stf.load(tmp_path / "bad")


def test_no_changed_bit_gives_another_result(tmp_path):
    result, path = scored(stf.CSI(thresholds=0.5, weights=1.0 + ROWS[:, :1], bootstrap=2)), tmp_path / "result"
    result.save(path)
    whole, refusals = path.read_bytes(), 0
    for place in range(0, len(whole), 7):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1 << place % 8]) + whole[place + 1 :])
        try:
            assert_same(stf.load(path), result)
        except ValueError:
            refusals += 1
    assert refusals > 0.99 * len(whole) // 7


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "scores"
    path.write_text("old")
    mode = path.stat().st_mode
    with pytest.raises(KeyboardInterrupt), atomic_path(path) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert (path.read_text(), os.listdir(tmp_path)) == ("old", ["scores"])
    with atomic_path(path) as draft:
        draft.write_text("new")
    assert (path.read_text(), os.listdir(tmp_path), path.stat().st_mode) == ("new", ["scores"], mode)


@pytest.mark.parametrize(("build", "scale"), CASES.values(), ids=CASES)
def test_a_dataset_survives_netcdf(build, scale, tmp_path):
    result = scored(build(), scale=scale)
    dataset = result.to_xarray("K")
    dataset.to_netcdf(tmp_path / "scores.nc")
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "scores.nc"), dataset)
    assert json.loads(dataset.attrs["settings"]) == result.settings
    for key, score in result.scores.items():
        labels = {axis: list(labels) for axis, labels in score.axes.items()}
        np.testing.assert_array_equal(dataset[key.replace("/", "_")].sel(labels), score.per_lead)
        np.testing.assert_array_equal(dataset[key.replace("/", "_") + "_overall"], score.overall)


def test_a_dataset_has_units_intervals_and_details():
    result = scored(stf.presets.ensemble(thresholds=[0.5], bootstrap=20))
    dataset = result.to_xarray("K")
    assert dataset["rmse"].attrs["units"] == "K"
    assert "units" not in result.to_xarray()["rmse"].attrs
    np.testing.assert_array_equal(dataset["crps_low"], result.interval()["crps"][0])
    np.testing.assert_array_equal(dataset["crps_overall_high"], result.interval(overall=True)["crps"][1])
    np.testing.assert_array_equal(dataset["reliability_counts_overall"], result.details["reliability"]["counts"])


def test_axes_with_one_name_and_different_labels():
    members = {"hrts": stf.rainnet.HRTS(), "csi": stf.CSI(thresholds=[1, 2]), "pod": stf.POD(thresholds=[2, 9])}
    result = scored(stf.Suite(members), scale=30)
    dataset = result.to_xarray()
    assert dataset["hrts"].dropna("lead")["lead"].values.tolist() == list(result.axes["hrts"]["lead"])
    assert dataset["lead"].values.tolist() == [1, 2, 3, 4]
    assert dataset["csi"]["threshold"].values.tolist() == [1, 2]
    assert dataset["pod"]["pod_threshold"].values.tolist() == [2, 9]


def test_keys_that_collide_are_refused():
    with pytest.raises(ValueError, match="'mae_overall', which is taken"):
        scored(stf.Suite({"mae": stf.MAE(), "mae_overall": stf.MAE()})).to_xarray()


def test_a_missing_package_names_its_extra():
    with pytest.raises(ImportError, match=r'`not_installed`.*pip install "\.\[cli\]"'), require_extra("cli"):
        import not_installed  # noqa: F401


def test_importing_the_package_loads_no_extra():
    code = (
        "import sys, torchmetrics; before = set(sys.modules); import stfmetrics, stfmetrics.report;"
        "print(*{name.split('.')[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert set(loaded.split()) <= {"stfmetrics", "torch", "numpy"}
