"""The file reader beside each format's own library, on thousands of files, and with regridding."""

import tempfile
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from timeit import timeit

import cfgrib
import h5py
import netCDF4
import numpy as np
import pandas as pd
import xarray as xr
import zarr

import stfmetrics as stf
from benchmarks import command_line, fields
from benchmarks.timing import against, best_times, print_header, print_row, start
from stfmetrics.files.axes import find_axes
from stfmetrics.files.formats import Opener
from stfmetrics.files.location import Location
from stfmetrics.files.notes import Notes
from stfmetrics.files.source import Source
from stfmetrics.files.timeline import Timing
from tests import producers

FRAMES, BATCH, SIZE = 192, 12, 700
PACKED = {"dtype": "i2", "scale_factor": 0.01, "_FillValue": -1}


def radar(frames, size):
    rain = np.resize(fields.rain(12, size, size)[1].numpy(), (frames, size, size))
    times = pd.date_range("2024-06-01", periods=frames, freq="5min")
    coords = {"time": times, "lat": np.linspace(40, 50, size), "lon": np.linspace(0, 10, size)}
    return xr.DataArray(rain, coords, tuple(coords), "rain", {"units": "mm/h"})


def indexed(pattern):
    with ExitStack() as cleanup:
        axes = partial(find_axes, layout="THW", option="")
        source = Source(Location.parse(str(pattern)), Opener(cleanup), axes, Notes(), timing=Timing())
        source.close()
        return source


def read_all(source):
    with closing(source):
        for first in range(0, source.first_frames[-1], BATCH):
            source.read(np.arange(first, first + BATCH))


def in_batches(array):
    for first in range(0, array.shape[0], BATCH):
        np.asarray(array[first : first + BATCH])


def with_netcdf4(pattern):
    for path in sorted(pattern.parent.glob(pattern.name)):
        with netCDF4.Dataset(path) as file:
            in_batches(file["rain"])


def with_h5py(path):
    with h5py.File(path) as file:
        in_batches(file["rain"])


def with_numpy(path):
    array = np.load(path, mmap_mode="r")
    for first in range(0, array.shape[0], BATCH):
        np.array(array[first : first + BATCH])


def with_cfgrib(path):
    with cfgrib.open_dataset(path, indexpath="") as file:
        in_batches(file.t2m)


def composites(pattern, name, missing):
    """The least that gives rain from a composite: h5py, a gain and the code for no data."""
    for path in sorted(pattern.parent.glob(pattern.name)):
        with h5py.File(path) as file:
            stored = file[name][:]
        np.where(stored == missing, np.float32(np.nan), stored * np.float32(0.01))


def written_formats(folder):
    """Each format's name, its files, its library's name, and how that reads them."""
    rain = radar(FRAMES, SIZE)
    compressed = {"rain": PACKED | {"zlib": True, "complevel": 1, "chunksizes": (1, SIZE, SIZE)}}
    rain.to_netcdf(path := folder / "plain.nc")
    yield "netCDF-4, float32", path, "netCDF4", with_netcdf4
    rain.to_netcdf(path := folder / "classic.nc", format="NETCDF3_64BIT", engine="netcdf4", encoding={"rain": PACKED})
    yield "Classic netCDF, packed", path, "netCDF4", with_netcdf4
    rain.to_netcdf(path := folder / "packed.nc", encoding=compressed)
    yield "netCDF-4, packed and compressed", path, "netCDF4", with_netcdf4
    for frame in range(FRAMES):
        rain[frame : frame + 1].to_netcdf(folder / f"frame{frame}.nc", encoding=compressed)
    yield "The same, a file for each frame", folder / "frame*.nc", "netCDF4", with_netcdf4
    rain.to_dataset().to_zarr(path := folder / "a.zarr", encoding={"rain": {"chunks": (1, SIZE, SIZE)}})
    yield "Zarr", path, "zarr", lambda path: in_batches(zarr.open(path, mode="r")["rain"])
    with h5py.File(path := folder / "plain.h5", "w") as file:
        file["rain"] = rain.values
    yield "HDF5", path, "h5py", with_h5py
    np.save(path := folder / "plain.npy", rain.values)
    yield ".npy", path, "NumPy", with_numpy
    np.savez(path := folder / "plain.npz", rain=rain.values)
    yield ".npz", path, "NumPy", lambda path: np.load(path)["rain"]
    grid = {"Ni": SIZE, "Nj": SIZE, "iDirectionIncrementInDegrees": 0.01, "jDirectionIncrementInDegrees": 0.01}
    grid |= {"latitudeOfLastGridPointInDegrees": 5.01, "longitudeOfLastGridPointInDegrees": 26.99, "shortName": "2t"}
    messages = [(frame, grid | {"step": step, "bitsPerValue": 16}) for step, frame in enumerate(rain.values)]
    producers.write_grib(path := folder / "a.grib", messages)
    yield "GRIB 2", path, "cfgrib", with_cfgrib
    for frame, values in enumerate(rain.values):
        producers.write_odim(folder / f"odim{frame}.h5", 5 * frame, values.clip(0, 250))
        producers.write_knmi(folder / f"knmi{frame}.h5", 5 * frame + 5, 100 * values)
    yield "ODIM", folder / "odim*.h5", "h5py", partial(composites, name="dataset1/data1/data", missing=255)
    yield "KNMI", folder / "knmi*.h5", "h5py", partial(composites, name="image1/image_data", missing=65535)


def formats(folder, device):
    """Indexing reads the times and the coordinates, which the libraries here do not."""
    columns = ["Library", "Library, ms", "Ours, ms", "Ratio (limit)", "Ratio with indexing"]
    print_header(f"{FRAMES} frames of {SIZE} x {SIZE}", *columns)
    for name, path, library, read in written_formats(folder):
        calls = [partial(read, path), partial(read_all, indexed(path)), lambda path=path: read_all(indexed(path))]
        theirs, ours, whole = best_times(dict(enumerate(calls)), device, patience=0.5).values()
        # An .npz is unpacked while it is indexed.
        ratio = against((whole if name == ".npz" else ours) / theirs, 1.5, at_least=False)
        print_row(name, library, f"{1e3 * theirs:.0f}", f"{1e3 * ours:.0f}", ratio, f"{whole / theirs:.2f}")


def one_frame_files(folder, count):
    """Copies of one file, each with its own time."""
    folder.mkdir()
    radar(1, 128).to_netcdf(first := folder / "0.nc", encoding={"time": {"units": "minutes since 2024-01-01"}})
    for number in range(1, count):
        (path := folder / f"{number}.nc").write_bytes(first.read_bytes())
        with netCDF4.Dataset(path, "a") as file:
            file["time"][0] += 5 * number
    return folder / "*.nc"


def indexing(many):
    paths = list(many.parent.iterdir())
    print_header(f"Indexing {len(paths):,} one-frame files", "Opening each, s", "Ours, s", "Ratio (limit)")
    openers = {"xarray.open_dataset": xr.open_dataset, "netCDF4.Dataset": netCDF4.Dataset}
    calls = {name: lambda opener=opener: [opener(path).close() for path in paths] for name, opener in openers.items()}
    times = {name: timeit(call, number=1) for name, call in (calls | {"": partial(indexed, many)}).items()}
    for name in openers:
        print_row(name, f"{times[name]:.1f}", f"{times['']:.1f}", against(times[""] / times[name], 2, at_least=False))


def memory(few, many):
    print_header("Peak memory of the command", "A tenth of the files, MB", "All, MB", "Ratio (limit)")
    line = ["stfmetrics", "score", "--baseline", "persistence", "--leads", "6", "--device", "cpu", "--truth"]
    low, high = (command_line.run(*line, files, STFMETRICS_COMPILE="0").megabytes for files in (few, many))
    print_row("Persistence at 6 leads", f"{low:.0f}", f"{high:.0f}", against(high / low, 1.1, at_least=False))


def regridding(folder, device):
    """The forecast always has the truth's number of cells, and covers it. Making the weights is included."""
    print_header("Regridding, with the basic preset", "Same grid, s", "Regridded, s", "Ratio (limit)")
    truth, starts, leads = radar(212, 256), 200, 12
    when = {"init_time": truth.time.values[:starts], "lead_time": np.arange(1, leads + 1) * np.timedelta64(5, "m")}
    values = np.lib.stride_tricks.sliding_window_view(truth.values[1:], leads, 0).transpose(0, 3, 1, 2)
    same = xr.DataArray(values, when | {"lat": truth.lat, "lon": truth.lon}, name="rain", attrs=truth.attrs)
    wider = same.assign_coords(lat=np.linspace(39.8, 50.2, 256), lon=np.linspace(-0.2, 10.2, 256))
    lat, lon = (one.values for one in xr.broadcast(wider.lat, wider.lon))
    curved = wider.rename(lat="j", lon="i").drop_vars(["j", "i"])
    curved = curved.assign_coords(lat=(("j", "i"), lat + lon / 100), lon=(("j", "i"), lon - (lat - 40) / 100))
    for name, array in {"truth": truth, "same": same, "wider": wider, "curved": curved}.items():
        array.to_netcdf(folder / f"{name}.nc")
    cases = [("wider", "nearest"), ("wider", "linear"), ("wider", "conservative"), ("curved", "linear")]
    score = partial(stf.score, truth=folder / "truth.nc", device="cpu")
    calls = {case: partial(score, folder / f"{case[0]}.nc", regrid=case[1]) for case in [("same", None), *cases]}
    alone, *others = best_times(calls, device, rounds=3, patience=3).values()
    for (grid, method), seconds in zip(cases, others, strict=True):
        ratio = against(seconds / alone, 2, at_least=False)
        print_row(f"{method}, from a {grid} grid", f"{alone:.2f}", f"{seconds:.2f}", ratio)


def main():
    arguments, chosen = start(__doc__, files={"type": int, "default": 5000, "help": "how many files to index"})
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        if chosen("formats"):
            formats(folder, arguments.device)
        if chosen("indexing") or chosen("memory"):
            many = one_frame_files(folder / "many", arguments.files)
        if chosen("indexing"):
            indexing(many)
        if chosen("memory"):
            memory(one_frame_files(folder / "few", arguments.files // 10), many)
        if chosen("regridding"):
            regridding(folder, arguments.device)


if __name__ == "__main__":
    main()
