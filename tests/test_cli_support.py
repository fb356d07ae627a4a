"""Small files with known scores, and a way to run the command in this process."""

from contextlib import ExitStack, closing
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from stfmetrics.cli import main
from stfmetrics.files.axes import find_axes
from stfmetrics.files.formats import Opener
from stfmetrics.files.location import Location
from stfmetrics.files.notes import Notes
from stfmetrics.files.source import Source
from stfmetrics.scoring import run as output

DAY = np.timedelta64(1, "D")
HOURS = pd.date_range("2024-06-01", periods=8, freq="h")
MAE = "--preset video --set only=mae"


def series(times=12, units="1"):
    """A daily truth on a 4 x 6 global grid."""
    coords = {
        "time": np.datetime64("2020-01-25") + np.arange(times) * DAY,
        "lat": ("lat", [-60.0, -20.0, 20.0, 60.0], {"units": "degrees_north"}),
        "lon": ("lon", np.arange(0.0, 360, 60), {"units": "degrees_east"}),
    }
    values = np.random.default_rng(0).random((times, 4, 6), np.float32)
    return xr.DataArray(values, coords, tuple(coords), "field", {"units": units} if units else {})


def flat(times, values, units="mm/h"):
    """A flat map for each number, so that a wrong pairing shows in the bias."""
    values = np.asarray(values, float)
    maps = values[:, None, None] * np.ones((3, 4)) if values.ndim == 1 else values
    coords = {"time": times, "lat": [10.0, 11.0, 12.0], "lon": [20.0, 21.0, 22.0, 23.0]}
    return xr.DataArray(maps, coords, tuple(coords), "v", {"units": units})


def with_bounds(array, begins, ends, axis="time"):
    data = array.to_dataset().assign(bounds=((axis, "ends"), np.stack([begins, ends], 1)))
    data[axis].attrs["bounds"] = "bounds"
    data[axis].encoding = {"units": "minutes since 1990-01-01"} if axis == "time" else {}
    return data


def forecast_of(truth, leads=3):
    """The truth at each valid time, plus 0.01 for each lead, so that its MAE is `ERRORS` only if it is aligned."""
    starts = truth.time.values[:-leads]
    values = [truth.values[lead : lead + len(starts)] + np.float32(0.01 * lead) for lead in range(1, leads + 1)]
    coords = {"init_time": starts, "lead_time": np.arange(1, leads + 1) * DAY}
    coords |= {dim: truth[dim] for dim in truth.dims[1:]}
    return xr.DataArray(np.stack(values, 1), coords, tuple(coords), truth.name, truth.attrs)


ERRORS = pytest.approx([0.01, 0.02, 0.03], abs=1e-6)


def scores(run, key="mae", model=None):
    return run.results[model or next(iter(run.results))].per_lead[key].numpy()


def decoded(given, layout=None):
    """Every frame of a file or an xarray object, as the reader gives it to the scores."""
    with ExitStack() as cleanup:
        source = Source(Location.of(given, "it"), Opener(cleanup), lambda one: find_axes(one, layout, ""), Notes())
        with closing(source):
            return source.read(np.arange(source.first_frames[-1]))


@dataclass
class Command:
    capsys: pytest.CaptureFixture
    printed: str = ""

    def run(self, line, out="out"):
        status = main([*line.split(), "--out", out])
        self.printed = "".join(self.capsys.readouterr())
        assert status == 0, self.printed
        return output.load_run(output.Path(out))

    def score(self, forecast, truth, options=MAE, out="out"):
        return self.run(self.saved(forecast, truth, options), out)

    def saved(self, forecast, truth, options=MAE):
        forecast.to_netcdf("model.nc")
        truth.to_netcdf("truth.nc")
        return f"score model.nc --truth truth.nc {options}"

    def refused(self, line, out="refused"):
        """The one message of a command that must exit with status 2."""
        self.capsys.readouterr()
        assert main([*line.split(), "--out", out]) == 2
        message = self.capsys.readouterr().err
        assert message.startswith("Error: ")
        assert message.count("\n") == 1
        return message


@pytest.fixture
def reporting(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return Command(capsys)


@pytest.fixture
def command(reporting, monkeypatch):
    """Drawing the report takes far longer than scoring these files, and the saved state has the same scores."""
    monkeypatch.setattr(output, "write_report", lambda *_, **__: None)
    return reporting


def test_the_made_up_forecast_has_the_known_errors():
    truth = series()
    forecast = forecast_of(truth)
    errors = abs(forecast - truth.sel(time=forecast.init_time + forecast.lead_time))
    assert errors.mean(["init_time", "lat", "lon"]).values == ERRORS
