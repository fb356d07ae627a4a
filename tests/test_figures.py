"""`stf.plot` and `stf.scorecard`."""

import calendar

import matplotlib
import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure

import stfmetrics as stf
from stfmetrics.report import write_report
from tests.test_report import NOISE, ODD_NAMES, TARGET, odd_result, scored, suite

MONTHS = list(calendar.month_abbr)[1:]


@pytest.fixture(scope="module")
def results():
    errors = {"net": 0.1, "persistence": -0.3}
    return {model: scored(suite(bootstrap=50, leads=[6, 12, 18]), error) for model, error in errors.items()}


def lines_of(axes):
    return {line.get_label(): line.get_xydata() for line in axes.lines if not line.get_label().startswith("_")}


def test_a_result_draws_the_values_of_the_chosen_keys(results):
    before = dict(matplotlib.rcParams)
    figure = results["net"].plot("rmse", units="K", lead_unit="hours")
    (axes,) = figure.axes
    assert (axes.get_title(), axes.get_xlabel()) == ("rmse (K)", "lead (hours)")
    np.testing.assert_array_equal(axes.lines[0].get_data(), [[6, 12, 18], results["net"].per_lead["rmse"]])
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert dict(matplotlib.rcParams) == before


def test_models_share_the_users_axes(results):
    figure = Figure()
    left, right = figure.subplots(1, 2)
    assert stf.plot(results, "csi", threshold=0.6, ax=left) is figure
    for model, result in results.items():
        np.testing.assert_array_equal(lines_of(left)[model][:, 1], result.per_lead["csi"][:, 1])
    low, high = results["net"].interval()["csi"]
    band = left.collections[0].get_paths()[0].vertices[:, 1]
    assert set(band) == {*low[:, 1].tolist(), *high[:, 1].tolist()}
    results["net"].plot("csi", ax=right)
    assert list(lines_of(right)) == ["threshold 0.3", "threshold 0.6"]
    assert figure.axes == [left, right]


def test_several_models_get_a_plot_for_each_threshold(results):
    assert [axes.get_title() for axes in stf.plot(results, "csi").axes] == ["csi, threshold 0.3", "csi, threshold 0.6"]


def test_another_axis_can_lie_along_x(results):
    for lead, values in (({}, results["net"].overall["csi"]), ({"lead": 12}, results["net"].per_lead["csi"][1])):
        (axes,) = stf.plot(results, "csi", along="threshold", **lead).axes
        np.testing.assert_array_equal(lines_of(axes)["net"][:, 1], values)


def test_a_baseline_gives_the_paired_difference(results):
    (axes,) = stf.plot(results, "rmse", baseline="persistence").axes
    difference, low, high = (part["rmse"] for part in stf.compare(*results.values()))
    np.testing.assert_array_equal(lines_of(axes)["net"][:, 1], difference)
    assert set(axes.collections[0].get_paths()[0].vertices[:, 1]) == {*low.tolist(), *high.tolist()}


def test_plots_take_other_samples_and_leads():
    short = stf.MAE(leads=[12])
    short.update(NOISE[:2, :1], 0 * NOISE[:2, :1])
    lines = lines_of(stf.plot({"short": short.result(), "long": scored(stf.MAE(leads=[6, 12, 18]))}).axes[0])
    assert (lines["short"][:, 0].tolist(), lines["long"][:, 0].tolist()) == ([12], [6, 12, 18])


def test_a_scores_nc_is_drawn_like_its_results(results, tmp_path):
    write_report(results, tmp_path, units="K", lead_unit="hours")
    (axes,) = stf.plot(xr.load_dataset(tmp_path / "scores.nc", decode_timedelta=False), "rmse", model="net").axes
    assert (axes.get_title(), axes.get_xlabel(), list(lines_of(axes))) == ("rmse (K)", "lead (hours)", ["net"])
    np.testing.assert_array_equal(lines_of(axes)["net"][:, 1], results["net"].per_lead["rmse"])


def test_twelve_months_are_a_heat_map_with_one_scale():
    results = {}
    for model, error in (("a", 0.1), ("b", -0.3)):
        metric = stf.Bias(groups=MONTHS)
        metric.update(TARGET + error * NOISE, TARGET, group=np.arange(12))
        results[model] = metric.result()
    *panels, _ = stf.plot(results).axes
    reach = results["b"].per_lead.abs().max().item()
    for axes, result in zip(panels, results.values(), strict=True):
        np.testing.assert_array_equal(axes.images[0].get_array(), result.per_lead.T)
        assert axes.images[0].get_clim() == (-reach, reach)
        assert [label.get_text() for label in axes.get_yticklabels()] == MONTHS
    assert list(lines_of(stf.plot(results, group="May").axes[0])) == ["a", "b"]


def test_a_score_with_one_lead_is_plotted_as_a_point():
    metric = stf.MAE()
    metric.update(NOISE[:, :1], 0 * NOISE[:, :1])
    assert metric.plot().axes[0].lines[0].get_xdata() == pytest.approx([NOISE[:, :1].mean()])


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["rsme"], {}, "Choose from 'rmse'"),
        (["csi"], {"threshold": 2}, r"'csi' has no threshold 2. Choose from \[0.3, 0.6\]"),
        (["csi"], {"window": 2}, "no axis 'window' in csi. Choose from 'model', 'lead', 'threshold'"),
        (["csi"], {"baseline": "ifs"}, "Unknown `baseline`"),
        (["csi"], {"ax": "left"}, "must be matplotlib axes"),
        ([["csi", "rmse"]], {"ax": Figure().subplots()}, "2 plots, and `ax` has room for 1.*the key 'csi'"),
    ],
)
def test_bad_choices_are_refused(results, arguments, options, message):
    with pytest.raises(ValueError, match=message):
        stf.plot(results, *arguments, **options)


def test_too_many_plots_are_thinned_with_a_warning(monkeypatch):
    monkeypatch.setattr("stfmetrics.report.plotting._MOST_PANELS", 3)
    metric = stf.MAE(layout="BTC", per_channel=True)
    metric.update(NOISE[:, :, 0, 0, :9], np.zeros((12, 3, 9)))
    with pytest.warns(UserWarning, match="Only 3 of 9 plots.*channel=0"):
        assert [axes.get_title()[-1] for axes in metric.plot().axes] == ["0", "4", "8"]


def test_weather_keeps_its_headline_channels_when_thinned(monkeypatch):
    monkeypatch.setattr("stfmetrics.report.plotting._MOST_PANELS", 3)
    metric = stf.MAE(layout="BTC", channels=["z_50", "z_500", "z_850", "t_50", "t2m", "tp"])
    metric.update(NOISE[:, :, 0, 0, :6], np.zeros((12, 3, 6)))
    with pytest.warns(UserWarning, match="Only 3 of 6"):
        assert [axes.get_title() for axes in metric.plot().axes] == ["MAE, z_50", "MAE, z_500", "MAE, t2m"]


def test_a_scorecard_shows_the_skill_and_marks_where_it_is_sure(results):
    axes, _ = stf.scorecard(results).axes
    skill = {overall: stf.skill(*results.values(), overall=overall) for overall in (False, True)}
    expected = [np.append(skill[False][key], skill[True][key]) for key in ("rmse", "bias")]
    expected += list(np.vstack([skill[False]["csi"], skill[True]["csi"]]).T)
    np.testing.assert_allclose(axes.collections[0].get_array(), 100 * np.array(expected))
    assert [label.get_text() for label in axes.get_yticklabels()][1:3] == ["bias", "csi, threshold 0.3"]
    assert [label.get_text() for label in axes.get_xticklabels()] == ["6", "12", "18", "all"]
    assert (axes.get_title(), len(axes.collections[2].get_offsets())) == ("net against persistence", 16)


def test_a_scorecard_marks_nothing_that_may_be_chance():
    for options in ({"bootstrap": 200}, {}):
        pair = {"a": scored(stf.MAE(**options)), "b": scored(stf.MAE(**options), 0.1 * NOISE[::-1] / NOISE)}
        assert len(stf.scorecard(pair, lead="overall").axes[0].collections) == 2


def test_a_scorecard_needs_like_models_to_rank(results):
    with pytest.raises(ValueError, match="no model to hold against the baseline 'net'"):
        stf.scorecard({"net": results["net"]})
    with pytest.raises(ValueError, match="nothing to rank in truth"):
        stf.scorecard(results, "truth")
    with pytest.raises(ValueError, match="different samples"):
        stf.scorecard({"a": scored(stf.MAE(bootstrap=9)), "b": scored(stf.MAE(bootstrap=9), first_id=50)})


@pytest.mark.filterwarnings("ignore:Glyph")
def test_names_stay_text_in_figures():
    figure = odd_result().plot(units=ODD_NAMES[1], lead_unit=ODD_NAMES[1])
    assert [text.get_text().replace(r"\$", "$") for text in figure.axes[0].get_legend().get_texts()] == ODD_NAMES
    results = {name: odd_result(0.1 * position) for position, name in enumerate(ODD_NAMES[1:3], 1)}
    # An unknown command in a formula would raise.
    for one in (figure, stf.scorecard(results), stf.plot(results, along="region"), stf.plot(results)):
        one.draw_without_rendering()
