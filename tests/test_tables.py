"""`stf.table`, what "best" means, and how a result shows itself."""

import html
import re

import numpy as np
import pytest
from pandas.io.formats.style import Styler

import stfmetrics as stf
from stfmetrics.report import summary_rows
from tests.test_report import NOISE, ODD_NAMES, TARGET, TOP, odd_result, scored, suite


@pytest.fixture(scope="module")
def results():
    errors = {"net": 0.1, "persistence": -0.3}
    return {model: scored(suite(bootstrap=50, leads=[6, 12, 18]), error) for model, error in errors.items()}


def best_of(build, **errors):
    return summary_rows({model: scored(build(), error) for model, error in errors.items()})[0].best


def test_a_table_holds_the_numbers_and_the_gains(results):
    styler = stf.table(results, baseline="persistence", units="K")
    assert isinstance(styler, Styler)
    assert list(styler.data.index) == ["rmse (K)", "bias (K)", "truth (K)", "csi, threshold 0.3", "csi, threshold 0.6"]
    gain = 100 * stf.skill(*results.values(), overall=True)["csi"][1].item()
    values = [result.overall["csi"][1].item() for result in results.values()]
    assert styler.data.loc["csi, threshold 0.6"].tolist() == pytest.approx([*values, gain])
    assert f"csi, threshold 0.6 & \\bfseries {values[0]:.4f} & {values[1]:.4f} & {gain:.0f}* \\\\" in styler.to_latex()


def test_a_table_by_lead_with_a_row_for_each_model(results):
    styler = stf.table(results, "csi", threshold=0.3, lead=[6, 18], transpose=True, decimals=2, intervals=True)
    np.testing.assert_array_equal(styler.data.loc["net"], results["net"].per_lead["csi"][::2, 0])
    value, (low, high) = results["net"].per_lead["csi"][0, 0], results["net"].interval()["csi"]
    assert f"net & \\bfseries {value:.2f} ({low[0, 0]:.2f} to {high[0, 0]:.2f}) &" in styler.to_latex()


def test_without_a_bootstrap_the_best_are_those_that_tie_as_printed():
    assert best_of(stf.MAE, a=0.3, b=0.300001, c=0.31) == ("a", "b")
    assert best_of(stf.MAE, a=0.3, b=0.3) == ("a", "b")
    assert best_of(stf.Bias, a=0.3, b=-0.3, c=-0.4) == ("a", "b")
    assert best_of(lambda: stf.PSNR(data_range=1), a=0, b=0.1, c=0) == ("a", "c")
    assert best_of(stf.MAE, a=0.3) == ()
    pair = {"a": scored(stf.MAE(), 0.3), "b": scored(stf.MAE(), 0.302)}
    assert [stf.table(pair, decimals=n).to_latex().count("bfseries") for n in (2, 3)] == [2, 1]


def test_with_a_bootstrap_the_best_are_those_that_the_pairing_cannot_tell_apart():
    def build(metric=stf.MAE):
        return metric(bootstrap=200)

    # Reversed, the errors are as large and fall on other samples. Scaled, they are a little larger on every sample.
    shuffled = 0.3003 * NOISE[::-1] / NOISE
    assert best_of(build, a=0.3, shuffled=shuffled, scaled=0.3003, poor=0.5) == ("a", "shuffled")
    assert best_of(lambda: build(stf.Bias), wet=0.3, dry=-0.3, drier=-0.31) == ("wet", "dry")
    assert best_of(build, a=0.3, rounded=0.3 * (1 + 1e-8)) == ("a", "rounded")


def test_each_place_has_its_own_best():
    errors = {"north": np.where(TOP, 0.1, 0.2), "south": np.where(TOP, 0.2, 0.1)}
    regions = {"top": TOP, "bottom": ~TOP}
    rows = summary_rows({name: scored(stf.MAE(regions=regions, bootstrap=50), x) for name, x in errors.items()})
    assert [row.best for row in rows] == [("north",), ("south",)]


def test_a_table_refuses_what_is_not_alike():
    for other, cause in [(stf.CSI(thresholds=0.5, mask=TOP), "different cells"), (stf.CSI(thresholds=0.7), "0.7 in")]:
        with pytest.raises(ValueError, match=cause):
            stf.table({"a": scored(stf.CSI(thresholds=0.5)), "b": scored(other)})
    with pytest.raises(ValueError, match="make no table"):
        stf.table(scored(stf.PowerSpectrum()))


def test_names_stay_text_in_html_and_latex():
    names = [*ODD_NAMES, "[a] 5% #1 {x} ~^|"]
    styler = stf.table({name: odd_result(0.1 * n) for n, name in enumerate(names, 1)}, baseline=names[1])
    page, latex = styler.to_html(), styler.to_latex()
    assert "<script" not in page and page == styler.to_html()
    assert [html.unescape(name) for name in re.findall(r'class="col_heading.*?>(.*?)</th>', page)][:6] == names
    assert r"\textless{}script\textgreater{}" in latex and r"& \$\textbackslash{}oops\$ \& co & \_hidden &" in latex
    assert r"{[}a{]} 5\% \#1 \{x\} \textasciitilde{}\textasciicircum{}\textbar{}" in latex
    lines = styler.to_string().splitlines()
    assert all(name in lines[0] for name in names) and len(set(map(len, lines))) == 1


def test_a_result_shows_itself_briefly(results):
    net = results["net"]
    low, high = net.interval(overall=True)["rmse"]
    assert repr(net).splitlines()[:2] == [
        "Result: 3 leads, 50 replicates. Over all leads:",
        f"  rmse   {net.overall['rmse']:.4g}",
    ]
    assert f"{net.overall['rmse']:.4g} ({low:.4g} to {high:.4g})" in net._repr_html_()
    assert scored(stf.PowerSpectrum())._repr_html_() is None
    many = stf.MAE(layout="BTC", per_channel=True)
    many.update(NOISE.reshape(12, 3, -1), TARGET.reshape(12, 3, -1))
    assert repr(many.result()).endswith("MAE  (channel: 256)") and many.result()._repr_html_().count("<tr") == 61


def test_a_dataset_can_carry_what_pairing_needs_and_owns_its_numbers(results):
    score = results["net"].scores["csi"]
    assert "csi_replicates" not in results["net"].to_xarray()
    dataset = results["net"].to_xarray(replicates=True)
    assert dataset["csi_overall_replicates"].dims == ("replicate", "threshold")
    np.testing.assert_array_equal(dataset["csi_replicates"], score.resampled(overall=False))
    np.testing.assert_allclose(dataset["csi_blocks"], 12)
    dataset["csi"] *= 0
    assert score.per_lead.all()
