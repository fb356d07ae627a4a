"""Maps and units in figures, tables and the report."""

import base64
import io
import re

import numpy as np
import pytest
import xarray as xr
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb
from matplotlib.image import imread

import stfmetrics as stf
from stfmetrics.cli.terminal import show_scores
from stfmetrics.report import write_report
from stfmetrics.report.shading import NO_VALUE
from tests.test_report import NOISE, TARGET, csv_rows, page_of, scored, words_of

LAT, LON = np.linspace(-75, 75, 16), np.arange(16) * 22.5
GRID = np.meshgrid(LAT, LON, indexing="ij")
UNITS = {"t2m": "K", "z_500": "m2 s-2"}


def map_of(errors, metric=stf.MAE, **coords):
    one = metric(per_cell=True, layout="BHW" if errors.ndim == 2 else "BP")
    one.update(np.nan_to_num(errors)[None], 0 * errors[None])
    return one.result().with_coords(**coords)


def colour_at(figure, x, y):
    """What a reader sees at a position of the first map."""
    (canvas := FigureCanvasAgg(figure)).draw()
    pixels = np.asarray(canvas.buffer_rgba())
    column, row = figure.axes[0].transData.transform((x, y)).astype(int)
    return pixels[len(pixels) - 1 - row, column, :3] / 255


def is_bright(colour):
    return colour[0] > 0.9 and colour[2] < 0.3


def marked(lat, lon):
    """An error in the north-west alone, and land in the south-east."""
    return np.where((lat < -30) & (lon % 360 > 200), np.nan, (lat > 30) & (lon % 360 < 100))


@pytest.mark.parametrize(
    "arrange",
    [
        lambda: (marked(*GRID), {"lat": LAT, "lon": LON}),
        lambda: (marked(*GRID)[::-1, ::-1], {"lat": LAT[::-1], "lon": LON[::-1]}),
        lambda: (marked(*GRID)[::-1], {"y": LAT[::-1], "x": LON}),
        lambda: (marked(*GRID)[np.r_[:6, 11:16]], {"lat": LAT[np.r_[:6, 11:16]], "lon": LON}),
        lambda: (marked(*GRID).T, {"lat": GRID[0].T, "lon": GRID[1].T}),
        lambda: (marked(*GRID).ravel(), {"lat": GRID[0].ravel(), "lon": GRID[1].ravel()}),
    ],
    ids=["south first", "north first", "y and x", "uneven", "curved", "points"],
)
def test_a_map_is_the_right_way_up_with_land_grey(arrange):
    errors, coords = arrange()
    figure = map_of(errors, **coords).plot()
    assert figure.axes[0].get_ylim()[0] < figure.axes[0].get_ylim()[1]
    assert is_bright(colour_at(figure, 45, 55)) and not is_bright(colour_at(figure, 45, -55))
    assert colour_at(figure, 270, -55) == pytest.approx(to_rgb(NO_VALUE), abs=0.01)


def test_without_coordinates_row_0_is_at_the_top_and_points_are_in_order():
    figure = map_of(marked(*GRID)).plot()
    assert figure.axes[0].get_ylim() == (15.5, -0.5) and is_bright(colour_at(figure, 1, 14))
    np.testing.assert_allclose(map_of(LAT).plot().axes[0].lines[0].get_ydata(), abs(LAT))


def test_a_region_across_greenwich_is_in_one_piece():
    figure = map_of(np.arange(4.0) * np.ones((2, 1)), lat=[40, 50], lon=[340, 350, 0, 10]).plot()
    assert figure.axes[0].get_xlim() == pytest.approx((-25, 15)) and is_bright(colour_at(figure, 10, 45))


def test_a_grid_around_the_pole_is_seen_from_above():
    y, x = np.mgrid[-8:9, -8:9] / 20
    lat, lon = 90 - 2 * np.rad2deg(np.arctan(np.hypot(x, y))), np.rad2deg(np.arctan2(x, -y))
    figure = map_of(((lon > 10) & (lon < 80)).astype(float), lat=lat, lon=lon).plot()
    assert is_bright(colour_at(figure, 0.2, -0.2)) and not is_bright(colour_at(figure, -0.2, -0.2))


def test_a_signed_score_diverges_around_perfect_on_one_scale():
    *maps, _ = stf.plot({"a": map_of(1 + NOISE[0, 0, 0], stf.Bias), "b": map_of(NOISE[0, 0, 0], stf.Bias)}).axes
    ((low, high),) = {axes.images[0].get_clim() for axes in maps}
    assert (low, maps[0].images[0].get_cmap().name) == (-high, "RdBu_r") and 1.9 < high < 2


def test_a_skewed_map_gives_small_values_more_colours():
    (plain,), (skewed,) = (map_of(NOISE[0, 0, 0] ** power).plot().axes[0].images for power in (1, 8))
    assert plain.norm(plain.norm.vmax / 4) == pytest.approx(0.25)
    assert skewed.norm(skewed.norm.vmax / 4) == pytest.approx(0.5)


def test_a_map_is_over_all_leads_unless_one_is_picked():
    result = scored(stf.MAE(per_cell=True))
    for lead, values in (({}, result.overall), ({"lead": 2}, result.per_lead[1])):
        np.testing.assert_array_equal(result.plot(**lead).axes[0].images[0].get_array(), values)


def test_coordinates_are_checked_and_saved(tmp_path):
    for coords, message in [
        ({"lat": LAT[1:]}, r"`lat` has the shape \(15,\), but it needs the shape \(16,\)"),
        ({"latitude": LAT}, "Choose from 'y', 'x', 'lat'"),
        ({"point": LAT}, "has no points"),
    ]:
        with pytest.raises(ValueError, match=message):
            map_of(GRID[0], **coords)
    with pytest.raises(ValueError, match="no map"):
        scored(stf.MAE()).with_coords(lat=LAT)
    map_of(LAT[:2], point=["Oslo", "Rome"], x=xr.DataArray([1, 2], attrs={"units": "km"})).save(tmp_path / "map")
    dataset = stf.load(tmp_path / "map").to_xarray()
    assert (dataset["point"].values.tolist(), dataset["x"].units) == (["Oslo", "Rome"], "km")


@pytest.fixture(scope="module")
def weather():
    results, target = {}, np.concatenate([TARGET, TARGET], 2)
    for model, error in (("net", 0.1), ("persistence", 0.3)):
        members = {"rmse": stf.RMSE(channels=list(UNITS), units=UNITS, bootstrap=20)}
        members["mse"] = stf.MSE(channels=list(UNITS), units=UNITS, select=["z_500"])
        members["rmse_map"] = stf.RMSE(channels=list(UNITS), units=UNITS, per_cell=True)
        (suite := stf.Suite(members)).update(target + error * (GRID[0] > 0), target, sample_id=np.arange(12))
        results[model] = suite.result().with_coords(lat=LAT, lon=LON)
    return results


def test_each_channel_keeps_its_unit(weather, capsys):
    dataset = weather["net"].to_xarray("ignored")
    assert (
        dataset["rmse"]["rmse_units"].values.tolist() == list(UNITS.values()) and "units" not in dataset["rmse"].attrs
    )
    assert dataset["mse"].units == "(m2 s-2)^2"
    names = ["rmse (K), t2m", "rmse (m² s⁻²), z_500", "mse ((m² s⁻²)²), z_500"]
    assert list(stf.table(weather).data.index) == names
    assert list(stf.table(weather, channel="t2m").data.index) == names[:1]
    assert [axes.get_title() for axes in stf.plot(weather, ["rmse", "mse"]).axes] == names
    show_scores(weather, None)
    printed = capsys.readouterr().out
    assert all(name in printed for name in names) and "rmse_map" not in printed


def test_a_plot_refuses_different_units():
    with pytest.raises(ValueError, match="different `units`: K and degC"):
        stf.plot({"a": scored(stf.MAE(units="K")), "b": scored(stf.MAE(units="degC"))})
    assert stf.plot({"a": scored(stf.MAE()), "b": scored(stf.MAE(units="K"))}).axes[0].get_title() == "MAE (K)"


def test_the_report_draws_maps_and_an_example_and_keeps_them_out_of_the_csv(weather, tmp_path):
    fields = np.broadcast_to((GRID[0] > 0) * 1.0, (3, 3, 1, 16, 16))
    coords = {"model": ["truth", *weather], "lead": [1, 2, 3], "channel": ["t2m"], "lat": ("y", LAT), "lon": ("x", LON)}
    example = xr.DataArray(fields, coords, ("model", "lead", "channel", "y", "x"), "t2m", {"start": "2020-01-01"})
    page = page_of(weather, tmp_path, example=example.assign_coords(units=("channel", ["K"])), lead_unit="days")
    assert re.findall("<h2>(.*?)</h2>", page)[-3:] == ["By lead", "Maps", "One example start"]
    assert re.search(r"From 2020-01-01.*t2m \(K\) 1 day 0 ?1 truth net persistence t2m \(K\) 2 days", words_of(page))
    pictures = [imread(io.BytesIO(base64.b64decode(one))) for one in re.findall('png;base64,([^"]+)', page)]
    assert len(pictures) == 2 * 2 + 3 * 3
    assert all(picture[5, 5, 1] > picture[-5, 5, 1] for picture in pictures)
    assert {(row["score"], row["unit"]) for row in csv_rows(tmp_path) if row["channel"] == "t2m"} == {("rmse", "K")}
    saved = xr.load_dataset(tmp_path / "scores.nc", decode_timedelta=False)["rmse_map"]
    np.testing.assert_array_equal(saved.sel(model="net"), weather["net"].per_lead["rmse_map"])
    assert (saved["lat"].values.tolist(), saved["lat"].units) == (LAT.tolist(), "degrees_north")
    with pytest.raises(ValueError, match="`example` must be an xarray DataArray"):
        write_report(weather, tmp_path, example=fields)
