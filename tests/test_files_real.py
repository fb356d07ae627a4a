"""Every real file, against NumPy on the stored numbers."""

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr

from tests import test_cli_support as support
from tests.test_cli_support import scores

reporting, command = support.reporting, support.command


def stored(path, name):
    with netCDF4.Dataset(path) as file:
        file.set_auto_maskandscale(False)
        return file[name][:].astype(float)


def test_nsidc_flags_and_cell_areas(command, data):
    path = data / "seaice_nsidc_2017.nc"
    run = command.run(f"score --truth {path} --preset sea-ice --set only=mae,iiee --baseline persistence --leads 2")
    counts, area = stored(path, "ice_conc"), stored(path, "cell_area")
    for lead in (1, 2):
        first, later = counts[:59], counts[lead : 59 + lead]
        known = (first <= 250) & (later <= 250)
        assert scores(run)[lead - 1] == pytest.approx(np.abs(first - later)[known].mean() / 250)
        wrong = ((first > 37.5) != (later > 37.5)) & known
        assert scores(run, "iiee")[lead - 1] == pytest.approx((wrong * area).sum() / 59)
    assert "cell_area" in run.facts["Cell size"]


@pytest.mark.parametrize(
    ("file", "name", "full"),
    [("seaice_osisaf_202002.nc", "ice_conc", 10000), ("seaice_cdr_202212.nc", "cdr_seaice_conc_monthly", 1)],
)
def test_monthly_ice_against_an_ice_free_forecast(command, data, file, name, full):
    with xr.open_dataset(data / file) as truth:
        none = xr.zeros_like(truth[name]).drop_attrs(deep=False).drop_encoding().assign_attrs(units="1")
        none[:, ::-1].to_netcdf("none.nc")
    run = command.run(f"score none.nc --truth {data / file} --preset sea-ice")
    values = stored(data / file, name)
    values = values[(values >= 0) & (values <= full)] / full
    assert scores(run) == pytest.approx([values.mean()])
    assert scores(run, "iiee") == pytest.approx([625 * (values.round(6) > 0.15).sum()])


def test_radar_with_moving_gaps(command, data):
    path = data / "radar_meteoswiss.nc"
    run = command.run(f"score --truth {path} --preset nowcast --set only=csi --baseline persistence --leads 2")
    rain = stored(path, "rain_rate")
    known = ~np.isnan(rain[:38] + rain[2:])
    forecast, observed = rain[:38][known] > 1, rain[2:][known] > 1
    assert scores(run, "csi")[1, 1] == pytest.approx((forecast & observed).sum() / (forecast | observed).sum())
    assert (run.results["persistence"].axes["csi"]["lead"], run.lead_unit) == ((5, 10), "minutes")


def test_radar_gives_rainnet_its_cell_size_and_time_step(command, data):
    path = data / "radar_meteoswiss.nc"
    with xr.open_dataset(path) as radar:
        radar.isel(time=slice(4)).to_netcdf("model.nc")
    run = command.run(f"score model.nc --truth {path} --preset rainnet --set only=hrts --clip 2")
    settings = run.results["model"].settings["scores"]["hrts"]
    assert (settings["pixel_size"], settings["step_hours"]) == pytest.approx((1, 5 / 60))
    assert scores(run, "hrts") == pytest.approx([0])


def test_sst_anomalies_in_the_nino_box(command, data):
    path = data / "sst_ersstv5.nc"
    with xr.open_dataset(path) as file:
        sst = file.sst.load().astype(float)
    normal = sst.groupby("time.month").mean()
    normal.sortby("lat").to_netcdf("normal.nc")
    line = f"score --truth {path} --preset enso --set months=1 --baseline persistence --leads 3"
    assert "--climatology" in command.run(line).warnings[0]
    run = command.run(f"{line} --climatology normal.nc")
    index = (sst.groupby("time.month") - normal).sel(lat=slice(5, -5), lon=slice(190, 240)).mean(["lat", "lon"]).values
    expected = [np.corrcoef(index[:125], index[lead : 125 + lead])[0, 1] for lead in (1, 2, 3)]
    assert scores(run, "nino34_correlation") == pytest.approx(expected)
    assert (run.lead_unit, run.warnings) == ("months", [])


def test_mjo_ensemble(command, data):
    line = f"score {data / 'mjo_forecast.nc'} --preset ensemble --truth {data / 'mjo_observed.nc'}"
    assert "rmm1, rmm2" in command.refused(line)
    run = command.run(f"{line}:rmm1 --baseline persistence")
    # The figures of the data's README.
    assert scores(run, "correlation")[:31:10, 0] == pytest.approx([0.978, 0.857, 0.646, 0.431], abs=5e-4)
    assert "145, left out" in command.printed


def test_moving_mnist_bytes(command, data):
    path = data / "moving_mnist_convlstm.npz"
    run = command.run(f"score {path}:preds --truth {path}:target --preset video --layout THW")
    with np.load(path) as arrays:
        squared = ((arrays["preds"] - arrays["target"].astype(float)) ** 2).mean((1, 2))
    assert scores(run, "mse") == pytest.approx(squared)
    assert scores(run, "psnr") == pytest.approx(10 * np.log10(255**2 / squared))


def test_opera_and_knmi_composites_need_no_option(command, data):
    for pattern, name, codes, gain in [
        ("opera/*.hdf", "dataset1/data1/data", {-9999000: np.nan, -8888000: 0}, 1),
        ("knmi/*.h5", "image1/image_data", {65535: np.nan}, 0.01),
    ]:
        frames = []
        for path in sorted(data.glob(pattern)):
            with h5py.File(path) as file:
                numbers = file[name][:]
            frames.append(np.select([numbers == code for code in codes], list(codes.values()), gain * numbers))
        run = command.run(f"score --truth {data / pattern} --baseline persistence --leads 1")
        assert scores(run, "rmse") == pytest.approx([np.sqrt(np.nanmean(np.diff(frames, axis=0) ** 2))])


def test_era5_members_and_levels_in_grib(command, data):
    era5 = xr.load_dataset(data / "era5_members.grib", engine="cfgrib", indexpath="")["t"].astype(float)
    era5.isel(number=0, drop=True).drop_vars(["step", "valid_time"]).to_netcdf("truth.nc")
    run = command.run(f"score {data / 'era5_members.grib'}:t --truth truth.nc")
    expected = np.sqrt(((era5.mean("number") - era5[0]) ** 2).mean(["time", "latitude", "longitude"]))
    levels = list(map(float, run.results["era5_members"].axes["rmse"]["channel"]))
    assert scores(run, "rmse")[0] == pytest.approx(expected.sel(isobaricInhPa=levels).values, rel=1e-4)


def test_a_lagged_seasonal_ensemble_in_grib_and_as_cfgrib_converts_it(command, data):
    path, months = data / "ukmo_monthly.grib", xr.date_range("2015-12-01", periods=7, freq="MS")
    xr.load_dataset(path, engine="cfgrib", indexpath="").to_netcdf("steps.nc")
    model = xr.load_dataset(path, engine="cfgrib", indexpath="", time_dims=("time", "verifying_time"))["t2m"]
    model.to_netcdf("months.nc")
    truth = xr.DataArray(270.0 + 10 * np.arange(7), {"time": months}, name="t2m", attrs={"units": "K"})
    truth.expand_dims(latitude=model.latitude, longitude=model.longitude).to_netcdf("truth.nc")
    expected = float((model.astype(float).mean("number") - truth.rename(time="verifying_time")).mean())
    for forecast in (path, "steps.nc --skip-missing", "months.nc --skip-missing"):
        (result,) = command.run(f"score {forecast} --truth truth.nc").results.values()
        assert float(result.overall["bias"]) == pytest.approx(expected, rel=1e-5)
