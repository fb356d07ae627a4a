import base64
import csv
import html
import json
import os
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
import xarray as xr

import stfmetrics as stf
from docs.rerun import chromium
from stfmetrics.report import summary_rows, write_report
from stfmetrics.report.gallery import MOST_PLOTS_BY_LEAD

TARGET, NOISE = np.random.default_rng(0).random((2, 12, 3, 1, 16, 16))
TOP = np.mgrid[:16, :16][0] < 8
ODD_NAMES = ["<script>document.body.remove()</script>", r"$\oops$ & co", "_hidden", "=1+1", "北极"]


def scored(metric, error=0.1, first_id=0):
    metric.update(TARGET + error * NOISE, TARGET, sample_id=first_id + np.arange(12))
    return metric.result()


def suite(**options):
    members = {"rmse": stf.RMSE, "bias": stf.Bias, "truth": stf.MeanTarget}
    return stf.Suite(
        {key: build(**options) for key, build in members.items()} | {"csi": stf.CSI(thresholds=[0.3, 0.6], **options)}
    )


def page_of(results, folder, **options):
    write_report(results, folder, **options)
    return (folder / "report.html").read_text("utf-8")


def csv_rows(folder):
    with (folder / "scores.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def plot_texts(page):
    images = re.findall(r"svg\+xml;base64,([^\"]+)", page)
    return {text for image in images for text in ElementTree.fromstring(base64.b64decode(image)).itertext()}


@pytest.fixture(scope="module")
def results():
    errors = {"good": 0.1, "poor": -0.3}
    return {model: scored(suite(bootstrap=50, leads=[6, 12, 18]), error) for model, error in errors.items()}


@pytest.fixture(scope="module")
def report(results, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report") / "new"
    write_report(results, folder, units="K", lead_unit="hours", facts={"Truth": "a < b"})
    return folder


def test_netcdf_holds_every_model(results, report):
    assert sorted(os.listdir(report)) == ["report.html", "scores.csv", "scores.nc"]
    dataset = xr.load_dataset(report / "scores.nc", decode_timedelta=False)
    assert dataset["csi"].dims == ("model", "lead", "threshold")
    assert (dataset["rmse"].units, dataset["lead"].units, dataset["lead"].values.tolist()) == (
        "K",
        "hours",
        [6, 12, 18],
    )
    for model, result in results.items():
        np.testing.assert_array_equal(dataset["csi"].sel(model=model), result.per_lead["csi"])
        np.testing.assert_array_equal(dataset["csi_low"].sel(model=model), result.interval()["csi"][0])
        assert json.loads(dataset.attrs["settings"])[model] == result.settings


def test_csv_is_tidy_and_exact(results, report):
    rows = {(row["model"], row["score"], row["lead"], row["threshold"]): row for row in csv_rows(report)}
    assert len(rows) == len(csv_rows(report)) == 2 * (3 + 2) * (3 + 1)
    assert float(rows["poor", "csi", "12", "0.6"]["value"]) == results["poor"].per_lead["csi"][1, 1]
    bias = rows["poor", "bias", "overall", ""]
    assert float(bias["value"]) == pytest.approx(-0.3 * NOISE.mean())
    assert (float(bias["high"]), bias["unit"]) == (results["poor"].interval(overall=True)["bias"][1], "K")


def test_the_best_model_follows_the_direction_of_each_score(results):
    assert [(row.label, row.best) for row in summary_rows(results, units="K")] == [
        ("rmse (K)", ("good",)),
        ("bias (K)", ("good",)),
        ("truth (K)", ()),
        ("csi, threshold 0.3", ("good",)),
        ("csi, threshold 0.6", ("good",)),
    ]


def test_a_diverged_model_is_never_best():
    with pytest.warns(UserWarning, match="NaN"):
        diverged = scored(stf.MAE(), np.nan)
    (row,) = summary_rows({"diverged": diverged, "sound": scored(stf.MAE())})
    assert (row.best, row.value_text("diverged"), row.interval_text("sound")) == (("sound",), "n/a", "")


def test_the_csv_has_the_differences_of_compare(results, report):
    rows = {(row["model"], row["lead"]): row for row in csv_rows(report) if row["score"] == "rmse"}
    for lead, overall, step in (("overall", True, ()), ("12", False, 1)):
        expected = [
            part["rmse"][step].item() for part in stf.compare(results["poor"], results["good"], overall=overall)
        ]
        found = [float(rows["poor", lead][f"difference{end}"]) for end in ("", "_low", "_high")]
        assert found == pytest.approx(expected, rel=1e-12)
        assert (rows["poor", lead]["baseline"], rows["good", lead]["difference"]) == ("good", "")


def words_of(page):
    return " ".join(html.unescape(re.sub(r"<style.*</style>|<[^>]*>", "", page, flags=re.S)).split())


def test_the_page_answers_first_and_ends_with_the_facts(report):
    page = (report / "report.html").read_text("utf-8")
    assert re.findall("<h2>(.*?)</h2>", page) == [
        *("Scorecard against good", "Scores over all leads", "By lead", "What was scored")
    ]
    assert "poor is better on 0 of 4 scores and worse on 4. Worsermse, bias, csi Behind atevery lead" in words_of(page)
    assert page.count(' down">') == 4 * 4


def test_the_page_says_at_which_leads_a_model_is_ahead(tmp_path):
    growing = np.array([0.01, 0.02, 0.4]).reshape(3, 1, 1, 1)
    errors = {"net": growing, "persistence": 0.1}
    results = {name: scored(stf.MAE(bootstrap=50, leads=[6, 12, 18]), error) for name, error in errors.items()}
    words = words_of(page_of(results, tmp_path, lead_unit="hours", facts={"Warning 1": "Mind the gap."}))
    assert "Mind the gap. Scorecard against persistence" in words
    assert "Ahead at6 to 12 hours Behind at18 hours" in words
    assert "Scorecard against net" in page_of(results, tmp_path, baseline="net")
    with pytest.raises(ValueError, match="Unknown `baseline` 'ifs'"):
        write_report(results, tmp_path, baseline="ifs")


def test_a_few_marks_among_many_scores_put_no_model_ahead(tmp_path, monkeypatch):
    monkeypatch.setattr("stfmetrics.report.gallery.MOST_PLOTS_BY_LEAD", 1)
    errors = NOISE.reshape(12, 3, -1)[..., :40]
    results = {}
    for name, factor in (("net", np.where(np.arange(40) == 7, 0.5, 1)), ("persistence", 1)):
        (metric := stf.MAE(layout="BTC", per_channel=True)).update(factor * errors, 0 * errors)
        results[name] = metric.result()
    words = words_of(page_of(results, tmp_path))
    assert "better on 1 of 40 scores" in words and "Ahead" not in words


def test_a_model_that_diverges_at_one_lead_is_said_to_have_no_value(tmp_path):
    with pytest.warns(UserWarning, match="NaN"):
        diverged = scored(stf.MAE(), np.array([0.01, 0.01, np.nan]).reshape(3, 1, 1, 1))
    words = words_of(page_of({"net": diverged, "persistence": scored(stf.MAE())}, tmp_path))
    assert "better on 0 of 1 score and worse on 0. No valueMAE Ahead atleads 1 to 2" in words


def test_a_key_that_netcdf_refuses_is_still_saved(tmp_path):
    write_report({"a": scored(stf.Suite({"$ <b>": stf.MAE()}))}, tmp_path)
    assert xr.load_dataset(tmp_path / "scores.nc")["_$ <b>"].attrs["key"] == "$ <b>"


def test_empty_rows_and_plots_go(tmp_path):
    def build():
        return stf.Suite({"csi": stf.CSI(thresholds=[0.5, 77]), "never": stf.POD(thresholds=77)})

    page = page_of({"a": scored(build()), "b": scored(build(), 0.2)}, tmp_path)
    assert "threshold 0.5" in page and "threshold 77" not in page
    assert "Scores with no valuenever" in words_of(page) and page.count("<img") == 1


def test_models_of_other_samples_or_cells_are_refused(tmp_path):
    first = scored(stf.MAE(bootstrap=9))
    for other, cause in [(scored(stf.MAE(bootstrap=9), first_id=50), "samples"), (scored(stf.MAE(mask=TOP)), "cells")]:
        for show in (summary_rows, lambda results: write_report(results, tmp_path)):
            with pytest.raises(ValueError, match=f"'a' and 'b' took 'MAE' over different {cause}"):
                show({"a": first, "b": other})
    assert not list(tmp_path.iterdir())


def test_a_report_of_few_blocks_has_no_interval_and_says_why(tmp_path):
    results = {}
    for error in (0.1, 0.5):
        metric = stf.MAE(bootstrap=50)
        metric.update(TARGET + error * NOISE, TARGET, sample_id=np.arange(12) // 4)
        results[str(error)] = metric.result()
    with pytest.warns(UserWarning, match="at least 5 blocks"):
        page = page_of(results, tmp_path)
    assert "at least 5 blocks" in page and "may be chance" in page and not re.search(' (up|down)">', page)
    assert {(row["low"], row["high"]) for row in csv_rows(tmp_path)} == {("", "")}


def test_models_with_other_draws_are_not_paired(tmp_path):
    results = {"a": scored(stf.MAE(bootstrap=9)), "b": scored(stf.MAE(bootstrap=9, seed=1))}
    assert "no paired intervals" in page_of(results, tmp_path)
    assert {(row["difference"], row["difference_low"]) for row in csv_rows(tmp_path)} == {("", ""), ("0.0", "")}


def test_ensembles_of_different_sizes_stand_side_by_side(tmp_path):
    results = {}
    for size in (2, 3):
        suite = stf.presets.ensemble(only=["crps", "rank_histogram"], bootstrap=20)
        suite.update(np.stack([TARGET + m * NOISE for m in range(size)], 1), TARGET, sample_id=np.arange(12))
        results[f"of {size}"] = suite.result()
    page = page_of(results, tmp_path)
    assert 'id="scorecard"' in page and "rank_histogram, because the ensembles differ in size" in page
    assert {row["score"] for row in csv_rows(tmp_path)} == {"crps"}


def test_settings_that_differ_between_models_show(tmp_path):
    page = page_of({"a": scored(stf.MAE()), "b": scored(stf.MAE(reduction="frame_sum"))}, tmp_path)
    assert "mean for a; frame_sum for b" in page
    assert "Not ranked: MAE" in page and 'id="scorecard"' not in page and 'best">' not in page


def test_each_axis_gets_its_plot(tmp_path):
    ensemble = {"layout": "BMTCHW"}
    members = {
        "fss": stf.FSS(thresholds=[0.3, 0.6], windows=[3, 5], **ensemble),
        "mae": stf.MAE(regions={"top": TOP, "bottom": ~TOP}, leads=["Jan", "Feb", "Mar"], **ensemble),
        "ranks": stf.RankHistogram(),
        "reliability": stf.Reliability(thresholds=0.5),
        "spectrum": stf.PowerSpectrum(**ensemble),
    }
    metric = stf.Suite(members)
    metric.update(np.stack([TARGET + NOISE - 0.5, TARGET + 0.1], 1), TARGET)
    page = page_of({"model": metric.result()}, tmp_path)
    assert set(re.findall(r'alt="(.*?)"', page)) == {
        *("fss by lead", "mae by lead", "ranks by rank", "reliability by probability", "spectrum by wavelength")
    }
    assert page.count("fss by lead") == 4
    assert {"Feb", "observed frequency"} <= plot_texts(page)


def test_many_channels_make_a_bounded_page(tmp_path):
    metric = stf.Suite({"mae": stf.MAE(layout="BTC", per_channel=True), "pooled": stf.RMSE(layout="BTC")})
    metric.update(NOISE[:, :, 0].reshape(12, 3, -1), np.zeros((12, 3, 256)))
    page = page_of({"model": metric.result()}, tmp_path)
    assert page.count('by lead"') == MOST_PLOTS_BY_LEAD
    assert all(text in page for text in ("pooled by lead", "32 of 257 plots", "121 of 257 rows", "channel 255"))
    assert len(csv_rows(tmp_path)) == 257 * 4


def test_a_result_with_no_batch_is_reported_as_undefined(tmp_path):
    with pytest.warns(UserWarning, match="No batch"):
        empty = suite(bootstrap=9).result()
    assert "no valuermse, bias, truth, csi" in words_of(page_of({"a": empty, "b": empty}, tmp_path))
    with pytest.raises(ValueError, match="no scores to plot"):
        empty.plot()


def test_a_failed_run_replaces_no_file(results, report, tmp_path, monkeypatch):
    def full_disk(*_, **__):
        raise OSError("No space left on device")

    shutil.copytree(report, tmp_path, dirs_exist_ok=True)
    monkeypatch.setattr("pathlib.Path.write_text", full_disk)
    with pytest.raises(OSError, match="No space"):
        write_report({"other": scored(stf.MAE())}, tmp_path)
    before, after = ({path.name: path.read_bytes() for path in folder.iterdir()} for folder in (report, tmp_path))
    assert after == before


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (dict, "dict of model name"),
        (lambda: {"a": stf.MAE()}, "must be a Result"),
        (lambda: {"a": scored(stf.MAE()), "b": scored(stf.RMSE())}, "'a' has no 'RMSE', and another has"),
        (lambda: {"a": scored(stf.MAE()), "b": scored(stf.MAE(leads=[2, 4, 6]))}, "`lead` is"),
    ],
)
def test_bad_results_are_refused(build, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        write_report(build(), tmp_path)


def odd_result(error=0.1):
    return scored(stf.MAE(regions=dict.fromkeys(ODD_NAMES, TOP), bootstrap=9), error)


@pytest.fixture(scope="module")
def odd_report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("odd")
    results = {name: odd_result(0.1 * position) for position, name in enumerate(ODD_NAMES, 1)}
    write_report(results, folder, units=ODD_NAMES[0], lead_unit=ODD_NAMES[1], facts={ODD_NAMES[0]: ODD_NAMES[0]})
    return folder


def test_names_stay_text(odd_report):
    page = (odd_report / "report.html").read_text("utf-8")
    assert "<script" not in page
    assert f"lead ({ODD_NAMES[1]})" in plot_texts(page)
    for column in ("model", "region"):
        assert {row[column] for row in csv_rows(odd_report)} == {name.replace("=1", "'=1") for name in ODD_NAMES}
    assert xr.load_dataset(odd_report / "scores.nc")["model"].values.tolist() == ODD_NAMES


PROBE = """<script>onload = () => document.title = JSON.stringify({
  models: [...document.querySelectorAll("#summary th.number")].map(cell => cell.innerText),
  best: [...document.querySelectorAll("#summary .best")].map(td => [td.cellIndex, getComputedStyle(td).fontWeight]),
  drawn: [...document.images].map(image => image.naturalWidth > 0 && image.width > 250),
  fetched: performance.getEntriesByType("resource").length
    + document.querySelectorAll("[href], [src]:not([src^=data])").length,
  overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
})</script>"""


def test_the_page_in_chromium(odd_report, tmp_path):
    if not shutil.which("chromium"):
        pytest.skip("chromium is not on PATH")
    page = tmp_path / "alone.html"
    page.write_text((odd_report / "report.html").read_text("utf-8") + PROBE, "utf-8")
    dom = chromium(tmp_path / "profile", "--window-size=600,900", "--dump-dom", page.as_uri())
    seen = json.loads(html.unescape(re.search("<title>(.*?)</title>", dom)[1]))
    assert seen == {"models": ODD_NAMES, "best": 5 * [[2, "700"]], "drawn": 5 * [True], "fetched": 0, "overflow": 0}
