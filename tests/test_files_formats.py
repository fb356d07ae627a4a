"""GRIB, radar composites, Zarr, HDF5 and URLs, written by their own libraries."""

import threading
from datetime import datetime
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr

from tests import test_cli_support as support
from tests.producers import write_grib, write_knmi, write_odim
from tests.test_cli_support import ERRORS, HOURS, MAE, decoded, flat, forecast_of, scores, series

reporting, command = support.reporting, support.command
ALONE = "--baseline persistence --leads 1"


@pytest.mark.parametrize("edition", [1, 2])
def test_grib_picks_a_variable_and_leaves_no_index(command, edition):
    flat(HOURS, 280 + 10 * np.arange(8), "K").to_netcdf("truth.nc")
    for start in range(2):
        messages = [
            (280 + 10 * (start + step) + step, {"shortName": name, "dataTime": 100 * start, "step": step})
            for name in ("2t", "msl")
            for step in (2, 1)
        ]
        write_grib(f"run{start}.grib", messages, edition)
    assert "several variables: t2m, msl" in command.refused("score run*.grib --truth truth.nc")
    assert scores(command.run("score run*.grib:t2m --truth truth.nc"), "bias") == pytest.approx([1, 2], abs=1e-3)
    assert not list(Path().glob("*.idx"))
    Path("cut.grib").write_bytes(Path("run0.grib").read_bytes()[:-20])
    assert "Cannot read cut.grib" in command.refused("score cut.grib:t2m --truth truth.nc")


@pytest.mark.parametrize("scan", [{}, {"jScansPositively": 1}, {"iScansNegatively": 1}])
def test_grib_scanning_and_bitmaps(command, scan):
    values = np.arange(12.0).reshape(3, 4)
    flat(HOURS, np.broadcast_to(values, (8, 3, 4)), "K").to_netcdf("truth.nc")
    keys, stored = {"shortName": "2t", "bitmapPresent": 1, "missingValue": 9999} | scan, values[::-1].copy()
    stored[0, 0] = 9999
    if "jScansPositively" in scan:
        stored, keys = (
            stored[::-1],
            keys | {"latitudeOfFirstGridPointInDegrees": 10, "latitudeOfLastGridPointInDegrees": 12},
        )
    if "iScansNegatively" in scan:
        stored = stored[:, ::-1]
        keys |= {"longitudeOfFirstGridPointInDegrees": 23, "longitudeOfLastGridPointInDegrees": 20}
    write_grib("model.grib", [(stored, keys)])
    run = command.run("score model.grib --truth truth.nc --skip-missing")
    assert (scores(run), run.cells["missing in model"]) == (pytest.approx([0], abs=1e-4), 1)


def test_grib_periods(command):
    """Amounts in kg m-2 over two hours, against rates that are stamped at the beginning of theirs."""

    def amounts(*ranges):
        keys = {"productDefinitionTemplateNumber": 8, "paramId": 228228, "stepType": "accum"}
        return [(2 * (5 * begin + 1), keys | {"stepRange": f"{begin}-{end}"}) for begin, end in ranges]

    support.with_bounds(flat(HOURS[:6:2], [0, 10, 20]), HOURS[:6:2], HOURS[2::2]).to_netcdf("truth.nc")
    write_grib("model.grib", amounts((0, 0), (0, 2), (2, 4)))
    run = command.run("score model.grib --truth truth.nc --preset nowcast --set only=bias")
    assert (scores(run, "bias"), run.facts["Aligned"]) == (pytest.approx([1, 1]), "by period")
    for ranges in ([(0, 2), (0, 4)], [(0, 4), (2, 4)]):
        write_grib("model.grib", amounts(*ranges))
        assert "Periods of different lengths" in command.refused("score model.grib --truth truth.nc")
    write_grib("model.grib", amounts((0, 2), (0, 2)))
    assert "duplicate times" in command.refused("score model.grib --truth truth.nc")


@pytest.mark.parametrize(
    ("quantity", "level", "rmse"), [("RATE", "dataset1", 3), ("RATE", "dataset1/data1", 3), ("ACRR", "dataset1", 12)]
)
def test_odim(command, quantity, level, rmse):
    write_odim("a.h5", 15, [254, 254, 254, 255], quantity, level)
    write_odim("b.h5", 30, 4, quantity, level)
    run = command.run(f"score --truth ?.h5 {ALONE} --preset nowcast --set only=rmse")
    assert (scores(run, "rmse"), run.cells["missing in persistence"]) == (pytest.approx([rmse]), 3)
    assert run.results["persistence"].axes["rmse"]["lead"] == (15,)


def test_odim_reflectivity_and_polar_volumes(command):
    write_odim("a.h5", 0, [254, 10, 255, 0], "DBZH")
    np.testing.assert_array_equal(decoded("a.h5:dataset1/data1/data")[0, 0, 0, 0], [-32, 6, np.nan, 1])
    write_odim("a.h5", 0, 0, kind="PVOL")
    assert "ODIM PVOL" in command.refused(f"score --truth a.h5 {ALONE}")


@pytest.mark.parametrize(("starts", "members"), [([0], 1), ([0, 15], 2), ([0, 45], 1)])
def test_nowcasts_from_the_pysteps_exporter_against_odim(command, starts, members):
    from pysteps import io

    for step in range(7):
        write_odim(f"radar{step}.h5", 15 * step, np.arange(12).reshape(3, 4) + 20 * step)
    for start in starts:
        rain, _, metadata = io.import_odim_hdf5(f"radar{start // 15}.h5")
        exporter = io.initialize_forecast_exporter_netcdf(
            ".", f"nowcast{start}", datetime(2024, 6, 1, 0, start), 15, 2, rain.shape, metadata, n_ens_members=members
        )
        io.export_forecast_dataset(np.squeeze(np.broadcast_to(rain, (members, 2, 3, 4))), exporter)
        io.close_forecast_files(exporter)
    run = command.run("score nowcast*.nc --truth radar*.h5 --baseline persistence")
    assert scores(run, "bias") == pytest.approx([-10, -20])
    assert scores(run, "bias", "persistence") == pytest.approx([-10, -20])
    assert (len(run.starts), run.lead_unit) == (len(starts), "minutes")


def test_knmi(command):
    write_knmi("a.h5", 55, [10, 10, 10, 65535])
    write_knmi("b.h5", 60, 10, "GEO = 0.020000 * PV + -0.050000")
    run = command.run(f"score --truth ?.h5 {ALONE}")
    assert (scores(run, "rmse"), run.units) == (pytest.approx([0.05]), "mm")
    assert scores(command.run(f"score --truth ?.h5 {ALONE} --preset nowcast"), "rmse") == pytest.approx([0.6])
    # The grid's upper left corner, as KNMI's own files give it, is at 55.974 N, 0 E.
    place = {"time": [np.datetime64("2024-06-01")], "lat": ("station", [55.97, 50]), "lon": ("station", [0.01, 0])}
    xr.DataArray([[0.25, 9]], place, ("time", "station"), attrs={"units": "mm"}).to_netcdf("gauges.nc")
    assert scores(command.run("score b.h5 --truth gauges.nc --regrid nearest"), "bias") == pytest.approx([-0.1])
    write_knmi("b.h5", 60, 10, "GEO=10^(PV/32)")
    assert "calibrated by" in command.refused(f"score --truth ?.h5 {ALONE}")


def partly_written(kind, fill, **attrs):
    """Four frames of which the last row was never written. The first row holds 2, 4, 6, 8 and the second 0."""
    shape = {"shape": (4, 3, 4), "chunks": (4, 1, 4), "dtype": "i2"}
    if kind == "h5":
        array = (file := h5py.File("truth.h5", "w")).create_dataset("v", fillvalue=fill, **shape)
    else:
        array = zarr.create_array("truth.zarr", fill_value=fill, zarr_format=int(kind[-1]), **shape)
    array.attrs.update(attrs)
    array[:, 0], array[:, 1] = 2 * np.arange(1, 5)[:, None], 0
    if kind == "h5":
        file.close()
    return f"score --truth truth.{kind.strip('23') if kind != 'h5' else kind} --layout THW {ALONE}"


@pytest.mark.parametrize("kind", ["zarr2", "zarr3", "h5"])
@pytest.mark.parametrize(("fill", "mae"), [(0, 2 / 3), (-7, 1)])
def test_a_fill_that_the_writer_chose_is_missing_and_the_default_is_data(command, kind, fill, mae):
    run = command.run(partly_written(kind, fill))
    assert scores(run) == pytest.approx([mae])
    assert any(heading.startswith("Absent chunks") for heading in run.facts)


@pytest.mark.parametrize("kind", ["zarr2", "zarr3", "h5"])
def test_the_default_fill_of_a_packed_array_is_asked_about(command, kind):
    line = partly_written(kind, 0, scale_factor=0.5, add_offset=270.0)
    assert "--missing-value none" in command.refused(line)
    assert scores(command.run(f"{line} --missing-value none")) == pytest.approx([1 / 3])
    # The answer is about that array, and a forecast's zeros stay data.
    np.save("zeros.npy", np.zeros((4, 3, 4)))
    run = command.run(line.replace(ALONE, "zeros.npy --missing-value 0"))
    assert scores(run) == pytest.approx([271, 272, 273, 274])


def test_times_that_zarr_never_wrote_are_left_out(command):
    flat(HOURS, np.arange(8)).drop_vars("time").to_zarr("truth.zarr", consolidated=False)
    time = zarr.open_group("truth.zarr").create_array(
        "time", shape=8, dtype="i4", fill_value=-1, dimension_names=["time"]
    )
    time.attrs["units"], time[:6] = "hours since 2024-06-01", np.arange(6)
    run = command.run(f"score --truth truth.zarr {ALONE}")
    assert (scores(run), len(run.starts)) == ([1], 5)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"])
@pytest.mark.parametrize("attrs", [{}, {"scale_factor": 0.5}])
def test_frames_that_netcdf_never_wrote(tmp_path, dtype, attrs):
    with netCDF4.Dataset(path := tmp_path / "short.nc", "w") as file:
        for name, size in {"time": 2, "y": 1, "x": 2}.items():
            file.createDimension(name, size)
        variable = file.createVariable("v", dtype, ("time", "y", "x"))
        variable.setncatts(attrs)
        variable[0] = [[0, 3]]
    with xr.open_dataset(path) as opened:
        for given in (path, opened):
            np.testing.assert_array_equal(decoded(given).ravel(), [0, 3, np.nan, np.nan])


def test_white_in_an_image_is_data(tmp_path):
    xr.DataArray(np.uint8([[[255, 3]]]), dims=("time", "y", "x")).to_netcdf(tmp_path / "video.nc")
    assert decoded(tmp_path / "video.nc").ravel().tolist() == [255, 3]


@pytest.mark.parametrize(
    ("head", "words"),
    [(b"II*\0" + bytes(60), "GeoTIFF"), (b"\x1f\x8b\0", "Unpack"), (b"time,rain\n1,2\n", "text"), (b"", "empty")],
)
def test_formats_that_are_not_read_are_named(command, head, words):
    Path("radar.nc").write_bytes(head)
    message = command.refused(f"score --truth radar.nc {ALONE}")
    assert words in message
    assert ("stf.score" in message) == (words != "Unpack")


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture
def served(command):
    """The address of a local web server for the test's folder."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=Path.cwd())) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("model", ["two.zarr", "three.zarr:field", "runs/*.nc", "runs/0.nc?token=secret"])
def test_urls(command, served, model):
    forecast = forecast_of(series())
    series().to_netcdf("truth.nc")
    forecast.to_dataset().to_zarr("two.zarr", zarr_format=2, consolidated=True)
    forecast.to_dataset().to_zarr("three.zarr", zarr_format=3, consolidated=True)
    Path("runs").mkdir()
    for start in range(3):
        forecast[start].to_netcdf(f"runs/{start}.nc")
    assert (
        scores(command.run(f"score unet={served}/{model} --truth {served}/truth.nc:field {MAE}"), model="unet")
        == ERRORS
    )
    assert "secret" not in command.printed + Path("out/state/run.json").read_text()
    assert "No file matches" in command.refused(f"score {served}/absent.nc --truth truth.nc")
