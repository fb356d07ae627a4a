"""Grids, units, packing and flags, and files that are damaged."""

from pathlib import Path

import netCDF4
import numpy as np
import pytest
import xarray as xr

from stfmetrics.files import stream
from stfmetrics.files.location import Location, model_names
from stfmetrics.files.source import Source
from stfmetrics.files.units import Conversion, conversion
from tests import test_cli_support as support
from tests.test_cli_support import ERRORS, MAE, decoded, forecast_of, scores, series

reporting, command = support.reporting, support.command
ICE = "--preset sea-ice --set only=mae"


def projected(array, spacing=10.0, units="km"):
    coords = {axis: (axis, spacing * np.arange(size), {"units": units}) for axis, size in (("y", 4), ("x", 6))}
    return array.rename(lat="y", lon="x").assign_coords(coords)


def curvilinear(array):
    lat, lon = (degrees.values + np.arange(24).reshape(4, 6) / 10 for degrees in xr.broadcast(array.lat, array.lon))
    bare = array.drop_vars(["lat", "lon"]).rename(lat="p", lon="q")
    return bare.assign_coords(lat=(("p", "q"), lat), lon=(("p", "q"), lon))


@pytest.mark.parametrize(
    "change",
    [
        lambda f: f[..., ::-1, ::-1],
        lambda f: f.assign_coords(lon=(f.lon + 180) % 360 - 180).sortby("lon"),
        lambda f: f.rename(lat="latitude", lon="longitude").assign_coords(latitude=f.lat.values.astype("f4") + 1e-5),
    ],
)
def test_cells_are_paired_by_their_coordinates(command, change):
    assert scores(command.score(change(forecast_of(series())), series())) == ERRORS


def test_grids_in_metres_and_with_two_dimensional_latitudes(command):
    forecast = forecast_of(series())
    assert scores(command.score(projected(forecast, 1e4, "m")[..., ::-1, :], projected(series()))) == ERRORS
    assert scores(command.score(curvilinear(forecast)[..., ::-1, :], curvilinear(series()))) == ERRORS


def test_a_grid_without_coordinates_is_paired_by_position_and_says_so(command):
    run = command.score(forecast_of(series()).drop_vars(["lat", "lon"]), series())
    assert scores(run) == ERRORS
    assert "by position" in run.facts["Cells of model.nc"]


def test_grids_that_differ(command):
    forecast, truth = forecast_of(series()), series()
    assert "4 x 3 against 4 x 6" in command.refused(command.saved(forecast[..., ::2], truth))
    assert "lon runs from 30" in command.refused(command.saved(forecast.assign_coords(lon=truth.lon + 30), truth))
    south = curvilinear(forecast).assign_coords(lat=lambda f: -f.lat)
    assert "latitudes" in command.refused(command.saved(south, curvilinear(truth)))


def test_levels_are_paired_by_their_labels(command):
    truth = xr.concat([series() * scale for scale in (1, 0.5, 0.2)], xr.Variable("level", [850, 700, 500]))
    forecast = forecast_of(truth.transpose("time", ...)).sel(level=[500, 850])
    run = command.score(forecast, truth)
    assert run.results["model"].axes["mae"]["channel"] == ("500", "850")
    assert list(scores(run).T) == [ERRORS, ERRORS]
    in_pascals = truth.assign_coords(level=("level", 100.0 * truth.level.values, {"units": "Pa"}))
    assert list(scores(command.score(forecast, in_pascals)).T) == [ERRORS, ERRORS]
    assert "level 500" in command.refused(command.saved(forecast.sel(level=500), truth.sel(level=850)))


@pytest.mark.parametrize(
    ("source", "wanted", "scale", "offset"),
    [
        ("%", "1", 0.01, 0),
        ("kg m-2 s-1", "mm/h", 3600, 0),
        ("mm/h", "kg m**-2 s**-1", 1 / 3600, 0),
        ("mm day-1", "mm h-1", 1 / 24, 0),
        ("mm/(5 min)", "mm/h", 12, 0),
        ("K", "degrees_Celsius", 1, -273.15),
        ("degC", "K", 1, 273.15),
        ("m2", "km2", 1e-6, 0),
    ],
)
def test_conversions(source, wanted, scale, offset):
    change = conversion(source, wanted)
    assert (change.scale, change.offset) == pytest.approx((scale, offset), rel=1e-9)


@pytest.mark.parametrize(("source", "wanted"), [("dBZ", "mm/h"), ("mm", "mm/h"), ("K", "1"), ("a (b", "1")])
def test_units_that_do_not_convert(source, wanted):
    assert conversion(source, wanted) is None


def test_percent_against_fractions(command):
    forecast, truth = forecast_of(series()), series()
    percent = (100 * truth).assign_attrs(units="%")
    assert scores(command.score((100 * forecast).assign_attrs(units="percent"), truth, ICE)) == ERRORS
    assert scores(command.score(forecast, percent, ICE)) == ERRORS
    assert "converted from % to 1" in command.printed
    line = command.saved(forecast.drop_attrs(deep=False), percent, ICE)
    assert "--forecast-scale 100" in command.refused(line)
    assert scores(command.run(f"{line} --forecast-scale 100")) == ERRORS
    line = command.saved(forecast, percent.drop_attrs(deep=False), ICE)
    assert "percent" in command.refused(line)
    assert scores(command.run(f"{line} --truth-units %")) == ERRORS
    mislabelled = command.saved(forecast, percent.assign_attrs(units="1"), ICE)
    assert "--forecast-scale" in command.refused(f"{mislabelled} --truth-units %")


def test_ice_without_units_is_checked_on_the_scored_cells(command):
    truth = series(units=None)
    line = command.saved(100 * forecast_of(truth), truth, ICE)
    assert "--forecast-scale 1/100" in command.refused(line)
    assert scores(command.run(f"{line} --forecast-scale 1/100")) == ERRORS
    truth[:, 0] = 2.54
    np.save("land.npy", truth.values[0] > 1)
    line = command.saved(forecast_of(truth), truth, ICE)
    assert "--set land_mask=" in command.refused(line)
    assert scores(command.run(f"{line} --set land_mask=land.npy")) == ERRORS


def test_rain_is_scored_in_millimetres_an_hour(command):
    flux = [(one / 3600).assign_attrs(units="kg m-2 s-1") for one in (forecast_of(series()), series())]
    for thresholds in ("", "--set thresholds=1,5"):
        assert scores(command.score(*flux, f"--preset nowcast --set only=mae {thresholds}")) == ERRORS
    line = command.saved(forecast_of(series(units="mm")), series(units="mm"), "--preset nowcast --set only=mae")
    assert "--truth-units" in command.refused(line)
    assert scores(command.run(f"{line} --truth-units mm/(5*min)")) / 12 == ERRORS
    assert command.run(f"{line} --set thresholds=1").units == "mm"
    assert "cannot be converted" in command.refused(command.saved(forecast_of(series(units="K")), series(units="m")))


def test_kelvin_against_celsius(command):
    truth = series(units="degC").astype(float)
    anomalies = forecast_of(truth).assign_attrs(units="K")
    assert scores(command.score(anomalies + 273.15, truth)) == ERRORS
    assert "anomalies" in command.refused(command.saved(anomalies, truth))


@pytest.mark.parametrize(
    ("dtype", "stored", "attrs", "expected"),
    [
        ("u1", [0, 250, 251, 255], {"scale_factor": 0.004, "flag_values": [251], "_FillValue": 255}, [0, 1]),
        ("i1", [0, -56, -5, -1], {"_Unsigned": "true", "valid_range": np.int8([0, -6])}, [0, 200]),
        ("i2", [0, 100, 9000, -9], {"scale_factor": 0.5, "add_offset": 9.0, "valid_range": [9.0, 60.0]}, [9, 59]),
        ("i4", [0, 1500, 10001, -32767], {"scale_factor": 0.01, "valid_min": 0, "valid_max": 10000}, [0, 15]),
        ("f4", [1, 2, -9.96921e36, -999], {"missing_value": -9.96921e36, "_FillValue": -999}, [1, 2]),
        (">f4", [1, 2, 9.969209968386869e36, np.nan], {}, [1, 2]),
    ],
)
def test_fill_values_flags_and_packing(tmp_path, dtype, stored, attrs, expected):
    with netCDF4.Dataset(tmp_path / "packed.nc", "w") as file:
        file.createDimension("time", 4)
        attrs, endian = dict(attrs), "big" if ">" in dtype else "native"
        variable = file.createVariable("v", dtype, "time", fill_value=attrs.pop("_FillValue", None), endian=endian)
        variable[:] = stored
        variable.setncatts(attrs)
    values = decoded(tmp_path / "packed.nc").ravel()
    assert values.dtype == np.float32
    np.testing.assert_array_equal(values, [*expected, np.nan, np.nan])


def test_a_valid_range_copied_from_other_data_drops_nothing_silently(command):
    line = command.saved(forecast_of(series()), series().assign_attrs(valid_range=[0.5, 1.0]))
    assert "--valid-range ignore" in command.refused(line)
    assert "not observed" not in command.run(f"{line} --valid-range ignore").cells
    assert command.run(f"{line} --valid-range apply").cells["not observed"] > 200


def test_gaps_in_a_forecast_spoil_its_lead_unless_skipped(command):
    forecast = forecast_of(series())
    forecast[0, 1, 0, 0] = np.nan
    assert np.isnan(scores(command.score(forecast, series()))).tolist() == [False, True, False]
    assert "--skip-missing" in command.printed
    run = command.score(forecast, series(), f"{MAE} --skip-missing")
    assert scores(run) == ERRORS
    assert run.cells["missing in model"] == 1
    assert "No cell is left" in command.refused(command.saved(forecast, series() * np.nan))


@pytest.mark.parametrize("name", ["four.nc", "classic.nc", "array.npy", "arrays.npz", "plain.h5"])
@pytest.mark.parametrize("lost", [8, 10**6])
def test_a_cut_off_file(command, name, lost):
    truth, path = series(), Path(name)
    if path.suffix in (".nc", ".h5"):
        truth.to_netcdf(name, format="NETCDF3_CLASSIC" if name == "classic.nc" else "NETCDF4", engine="netcdf4")
    else:
        (np.save if path.suffix == ".npy" else np.savez)(name, truth.values)
    line = f"score --truth {name} --layout THW --baseline persistence --leads 1 {MAE}"
    assert scores(command.run(line)) == pytest.approx([np.abs(np.diff(truth.values, axis=0)).mean()])
    Path("cut" + name).write_bytes(path.read_bytes()[:-lost])
    assert f"Cannot read cut{name}" in command.refused(line.replace(name, "cut" + name))


def test_missing_and_ambiguous_files(command):
    series().to_dataset().assign(other=series()).to_netcdf("two.nc")
    series().expand_dims(run=2).to_netcdf("odd.nc")
    rest = f"--baseline persistence --leads 1 {MAE}"
    assert "No file matches 'absent.nc'" in command.refused(f"score --truth absent.nc {rest}")
    assert "two.nc:field" in command.refused(f"score --truth two.nc {rest}")
    assert "It has: field, other" in command.refused(f"score --truth two.nc:third {rest}")
    assert "not known: run" in command.refused(f"score --truth odd.nc {rest}")
    assert "'./*.nc'" in command.refused(f"score --truth . {rest}")
    series().to_netcdf("nested.nc", group="observed")
    assert "root group" in command.refused(f"score --truth nested.nc {rest}")
    assert not Path("refused").exists()


def test_paths_with_colons_and_the_names_of_models(command):
    for path in map(Path, ["lr=1/12:00.nc", "lr=2/12:00.nc"]):
        path.parent.mkdir()
        path.touch()
    locations = [Location.parse("lr=1/12:00.nc"), Location.parse("lr=2/12:00.nc:rain")]
    assert [location.variable for location in locations] == [None, "rain"]
    assert model_names([Location.parse(f"lr={n}/12:00.nc") for n in (1, 2)]) == ["lr=1", "lr=2"]
    with pytest.raises(ValueError, match="same name"):
        model_names([Location.parse("persistence=lr=1/12:00.nc")], ["persistence"])


@pytest.mark.parametrize("frames_in_a_batch", [1, 4, 25, 1000])
def test_batches_are_bounded_and_read_each_truth_frame_once(command, monkeypatch, frames_in_a_batch):
    truth, read, reads = series(40), Source.read, {"truth.nc": [], "model.nc": []}

    def counted(field, frames):
        reads[field.location.pattern].append(frames)
        return read(field, frames)

    monkeypatch.setattr(Source, "read", counted)
    monkeypatch.setattr(stream, "BATCH_BYTES", frames_in_a_batch * truth[0].nbytes)
    run = command.score(forecast_of(truth, 10), truth, f"{MAE} --baseline persistence")
    assert scores(run) == pytest.approx(np.arange(1, 11) / 100, abs=1e-6)
    change = [np.abs(truth.values[lead : lead + 30] - truth.values[:30]).mean() for lead in range(1, 11)]
    assert scores(run, model="persistence") == pytest.approx(change)
    assert max(map(len, reads["model.nc"])) <= max(frames_in_a_batch, 10 if frames_in_a_batch > 1 else 1)
    assert sorted(np.concatenate(reads["truth.nc"])) == list(range(40))


def test_reading_runs_one_item_ahead():
    made = []

    def items():
        for item in range(5):
            made.append(item)
            yield item

    ahead = stream.read_ahead(items())
    assert next(ahead) == 0
    ahead.close()
    assert made == [0, 1]


@pytest.mark.parametrize("spelling", ["degrees C", "deg C", "degree C", "Degrees Celsius", "Celsius_scale", "°C"])
def test_spellings_of_celsius(spelling):
    assert conversion(spelling, "K") == Conversion(1, 273.15)


def test_a_unit_that_parses_into_nonsense_is_refused_without_advising_a_factor(command):
    message = command.refused(command.saved(forecast_of(series(units="K")), series(units="degrees Reaumur")))
    assert "cannot be converted" in message
    assert "--forecast-scale" not in message


@pytest.mark.parametrize(
    ("units", "code", "packing", "stored"),
    [("mm/h", -3, None, -3), ("mm/h", -3, 0.1, -30), ("mm/h", 65535, None, 65535), ("K", -999, None, -999)]
    + [("m s-1", code, None, code) for code in (-9999, 1e20)],
)
def test_an_undeclared_code_in_the_truth_is_refused_until_it_is_named(command, units, code, packing, stored):
    truth = support.flat(support.HOURS, np.arange(8), units)
    truth[:, 0] = code
    encoding = {"dtype": "i2", "scale_factor": packing, "_FillValue": 32767} if packing else {"dtype": "f4"}
    truth.to_netcdf("truth.nc", encoding={"v": encoding})
    line, option = "score --truth truth.nc --baseline persistence --leads 1", f"--missing-value={stored:g}"
    assert option in command.refused(line)
    assert scores(command.run(f"{line} {option}")) == pytest.approx([1])


def test_anomalies_of_rain_and_winds_may_be_negative(command):
    for name, units in (("rain_anomaly", "mm/h"), ("u", "m/s")):
        support.flat(support.HOURS, -np.arange(8), units).rename(name).to_netcdf("truth.nc")
        assert scores(command.run("score --truth truth.nc --baseline persistence --leads 1")) == [1]
    line = "score --truth truth.nc --baseline persistence --leads 1 --preset nowcast --set thresholds=1"
    assert command.run(line).units == "m/s"


@pytest.mark.parametrize("attrs", [{}, {"valid_range": np.int8([0, 1])}])
def test_flags_that_are_the_data(attrs):
    wet = xr.DataArray(np.int8([0, 1]), dims="time", attrs={"flag_values": np.int8([0, 1]), **attrs})
    assert decoded(wet).ravel().tolist() == [0, 1]
