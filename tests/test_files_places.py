"""Points, cropping and regridding."""

import numpy as np
import pytest
import xarray as xr

from tests import test_cli_support as support
from tests.test_cli_support import ERRORS, HOURS, MAE, forecast_of, scores, series

reporting, command = support.reporting, support.command


def as_points(array, names=None):
    stacked = array.stack(station=("lat", "lon")).reset_index("station")
    return stacked if names is None else stacked.assign_coords(station=names)


def field(lat, lon, function=lambda lat, lon: 2 * lat + 3 * ((lon + 180) % 360 - 180), form="grid"):
    """One frame of a function of the place, on a grid, a curved grid or a list of points."""
    lat, lon = np.asarray(lat, float), np.asarray(lon, float)
    dims = {"grid": ("lat", "lon"), "curved": ("j", "i"), "points": ("station",)}[form]
    coords = {"lat": lat, "lon": lon} if form == "grid" else {"lat": (dims, lat), "lon": (dims, lon)}
    values = function(lat[:, None], lon) if form == "grid" else function(lat, lon)
    return xr.DataArray(values, coords, dims, "v").expand_dims(time=HOURS[:1])


def test_points_are_paired_by_their_coordinates_or_names(command):
    forecast, truth, names = forecast_of(series()), series(), [f"WMO {number}" for number in range(24)]
    shuffled = np.random.default_rng(0).permutation(24)
    assert scores(command.score(as_points(forecast)[..., shuffled], as_points(truth)[:, 3:])) == ERRORS
    assert scores(command.score(as_points(forecast)[..., shuffled], truth)) == ERRORS
    named = [as_points(one, names).drop_vars(["lat", "lon"]) for one in (forecast, truth)]
    run = command.score(named[0][..., shuffled[:20]], named[1].isel(station=shuffled[10:]))
    assert (scores(run), run.cells["all"]) == (ERRORS, 27 * 10)
    moved = as_points(truth).assign_coords(lat=lambda one: one.lat + 0.5)
    assert "--regrid" in command.refused(command.saved(as_points(forecast), moved))


def test_masks_and_regions_of_points(command):
    forecast, truth = as_points(forecast_of(series())), as_points(series())
    forecast[..., :6] += 1
    (truth.lat > -30).rename("kept")[::-1].to_netcdf("mask.nc")
    assert scores(command.score(forecast, truth, f"{MAE} --mask mask.nc")) == ERRORS
    assert scores(command.score(forecast, truth, f"{MAE} --regions mask.nc"))[:, 0] == ERRORS


def test_two_stations_in_one_place_need_names(command):
    twins = field([1, 1, 2], [5, 5, 6], form="points").copy(data=[[1, 2, 3]])
    assert scores(command.score(twins, twins)) == [0]
    assert "in one place" in command.refused(command.saved(twins[:, ::-1], twins))


@pytest.mark.parametrize("curved", [False, True])
def test_a_grid_that_contains_the_other_is_cropped(command, curved):
    lat, lon = 46 + 0.009 * np.arange(9), 8 + 0.013 * np.arange(8)
    whole = field(*np.meshgrid(lat, lon, indexing="ij"), form="curved") if curved else field(lat, lon)
    whole = whole.copy(data=np.random.default_rng(0).random(whole.shape))
    for forecast, truth in [(whole, whole[:, 2:7, 1:5]), (whole[:, 6:1:-1, 1:5], whole)]:
        run = command.score(forecast, truth)
        assert (scores(run), run.cells["all"]) == ([0], 20)
    for forecast, truth in [(whole[:, 1:], whole[:, :-1]), (whole, whole[:, ::2, ::2])]:
        assert "--regrid" in command.refused(command.saved(forecast, truth))
    assert scores(command.score(whole[:, 1:], whole[:, :-1], f"{MAE} --regrid nearest")) == [0]


def test_a_crop_over_the_seam_keeps_neighbours_together_and_crops_the_maps(command):
    truth, forecast = field([0, 10], np.arange(0, 360, 10)), field([0, 10], [-20, -10, 0, 10])
    np.save("mask.npy", np.broadcast_to(np.arange(36) != 0, (2, 36)))
    run = command.score(forecast, truth, f"{MAE} --mask mask.npy --weights latitude")
    assert (scores(run), run.cells) == ([0], {"all": 8, "masked": 2})
    assert run.options["the scored cells"] == "2 x 4, 0 to 10, 340 to 10"


def test_cells_that_are_only_counted_are_not_cropped(command):
    fine = xr.DataArray(np.ones((1, 8, 8)), {"time": HOURS[:1], "y": range(8), "x": range(8)})
    assert "4 x 4 against 8 x 8" in command.refused(command.saved(fine[:, :4, :4], fine))


TARGETS = {
    "grid": field([41.3, 43.1, 44.2, 60], [357.4, 359.7, 1.2]),
    "points": field([41.3, 43.1, 44.2, 60], [-2.6, 359.7, 1.2, 0], form="points"),
    "curved": field([[41.3, 41.4], [43.1, 60]], [[-2.6, 1.2], [-2.4, 1.4]], form="curved"),
}
LAT, LON = np.arange(46.0, 39, -1), np.arange(-4.0, 4)
MESH = np.meshgrid(LAT, LON, indexing="ij")
SOURCES = {
    "regional": field(LAT, LON),
    "global": field(LAT, np.arange(360)),
    "curved": field(*MESH, form="curved"),
    "mesh": field(*(part.ravel() for part in MESH), form="points"),
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("source", SOURCES)
def test_regridding_a_plane(command, source, target):
    """Linear weights give a plane back, and the nearest cell gives its value at whole degrees. 60 N is outside."""
    truth = TARGETS[target]
    inside = truth.where(truth.lat < 50)
    rounded = 2 * truth.lat.round() + 3 * ((truth.lon.round() + 180) % 360 - 180)
    line = command.saved(SOURCES[source], truth)
    run = command.run(f"{line} --regrid linear")
    assert scores(run) == pytest.approx([0], abs=0.02 if source in ("curved", "mesh") else 1e-4)
    assert run.cells["all"] - run.cells.get("masked", 0) == inside.count()
    assert scores(command.run(f"{line} --regrid nearest")) == pytest.approx(
        [float(abs(rounded - inside).mean())], abs=1e-4
    )


def test_conservative_regridding_gives_area_means(command):
    fine = field(np.arange(-85, 90, 10), np.arange(5, 360, 10))
    fine = fine.copy(data=np.random.default_rng(0).random(fine.shape)).assign_coords(lon=fine.lon - 180)
    area = np.cos(np.deg2rad(fine.lat)) * xr.ones_like(fine)
    # The coarse cells straddle the fine grid's seam.
    blocks = [one.roll(lon=1, roll_coords=True).coarsen(lat=3, lon=3).sum() for one in (fine * area, area)]
    coarse = (blocks[0] / blocks[1]).assign_coords(lon=np.arange(185, 545, 30) % 360).sortby("lon")
    run = command.score(fine, coarse, f"{MAE} --regrid conservative")
    assert (scores(run), run.cells["all"]) == (pytest.approx([0], abs=1e-6), 72)
    assert "--regrid linear" in command.refused(command.saved(fine, TARGETS["points"], "--regrid conservative"))


def test_regridding_on_a_projection_and_gaps(command):
    def plane(step, units, scale):
        km = np.arange(step / 2, 8, step)
        coords = {"time": HOURS[:1]} | {axis: (axis, km * scale, {"units": units}) for axis in "yx"}
        return xr.DataArray((km[:, None] + 2 * km)[None], coords, ("time", "y", "x"))

    fine = plane(1, "m", 1000)
    fine[0, 0, 0] = np.nan
    for method in ("linear", "conservative"):
        run = command.score(fine, plane(2, "km", 1), f"{MAE} --regrid {method} --skip-missing")
        assert (scores(run), run.cells["missing in model"]) == (pytest.approx([0], abs=1e-5), 1)
    assert "Cannot regrid" in command.refused(command.saved(fine, TARGETS["grid"], "--regrid linear"))
