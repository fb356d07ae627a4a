"""Writers of GRIB, ODIM and KNMI files. A number or a row of four stands for a map of 3 x 4 cells."""

import eccodes
import h5py
import numpy as np
import pandas as pd
import pyproj

LAEA = "+proj=laea +lat_0=55 +lon_0=10 +x_0=1950000 +y_0=-2100000 +units=m +ellps=WGS84"


def _map(values):
    return values if np.ndim(values) == 2 else np.broadcast_to(values, (3, 4))


def write_grib(path, messages, edition=2):
    """Each message is its values, on a grid of whole degrees from 12 N, 20 E, and its keys."""
    with open(path, "wb") as file:
        for values, keys in messages:
            handle = eccodes.codes_grib_new_from_samples(f"regular_ll_sfc_grib{edition}")
            grid = {"Ni": 4, "Nj": 3, "iDirectionIncrementInDegrees": 1, "jDirectionIncrementInDegrees": 1}
            grid |= {"latitudeOfFirstGridPointInDegrees": 12, "latitudeOfLastGridPointInDegrees": 10}
            grid |= {"longitudeOfFirstGridPointInDegrees": 20, "longitudeOfLastGridPointInDegrees": 23}
            for key, value in (grid | {"dataDate": 20240601, "dataTime": 0, "bitsPerValue": 24} | keys).items():
                eccodes.codes_set(handle, key, value)
            eccodes.codes_set_values(handle, _map(values).astype(float).ravel())
            eccodes.codes_write(handle, file)
            eccodes.codes_release(handle)


def write_odim(path, minute, stored, quantity="RATE", level="dataset1", kind="COMP"):
    """2 km pixels, in hundredths, with 255 for no data and 254 for no rain."""
    project, time = pyproj.Proj(LAEA), pd.Timestamp("2024-06-01") + pd.Timedelta(minutes=minute)
    corners = {"UL": (2e6, -2e6), "UR": (2.008e6, -2e6), "LL": (2e6, -2.006e6), "LR": (2.008e6, -2.006e6)}
    where = {"projdef": LAEA, "xscale": 2000.0, "yscale": 2000.0}
    for name, corner in corners.items():
        where[f"{name}_lon"], where[f"{name}_lat"] = project(*corner, inverse=True)
    moments = {"": time, "end": time, "start": time - pd.Timedelta(minutes=15)}
    times = {f"{name}date": f"{x:%Y%m%d}" for name, x in moments.items()}
    times |= {f"{name}time": f"{x:%H%M%S}" for name, x in moments.items()}
    coding = {"quantity": quantity, "gain": 0.5, "offset": 1.0, "nodata": 255.0, "undetect": 254.0}
    groups = [("what", {"object": kind, "date": times.pop("date"), "time": times.pop("time")}), ("where", where)]
    groups += [("dataset1/what", times), (f"{level}/what", coding), ("dataset2/what", coding | {"quantity": "QIND"})]
    with h5py.File(path, "w") as file:
        for name in ("dataset1/data1/data", "dataset2/data1/data"):
            file.create_dataset(name, data=_map(stored).astype("u1"), compression="gzip")
        for name, attrs in groups:
            file.require_group(name).attrs.update(
                {k: np.bytes_(x) if isinstance(x, str) else x for k, x in attrs.items()}
            )


def write_knmi(path, end, stored, formula="GEO=0.01*PV+0.0"):
    """Five minutes of rain, up to `end` minutes after 23:00. Midnight is 24:00."""
    minutes = {"product_datetime_start": end - 5, "product_datetime_end": end}
    groups = {
        "overview": {
            name: np.array([f"31-MAY-2024;{23 + minute // 60}:{minute % 60:02}:00.000"], "S25")
            for name, minute in minutes.items()
        },
        "geographic": {"geo_dim_pixel": np.bytes_("KM,KM"), "geo_column_offset": [0.0], "geo_row_offset": [3650.0]}
        | {"geo_pixel_size_x": [1.0], "geo_pixel_size_y": [-1.0]},
        "geographic/map_projection": {
            "projection_proj4_params": np.bytes_(
                "+proj=stere +lat_0=90 +lon_0=0.0 +lat_ts=60.0 +a=6378.137 +b=6356.752"
            )
        },
        "image1": {"image_geo_parameter": np.bytes_("ACCUMULATED_PRECIPITATION_[MM]")},
        "image1/calibration": {"calibration_formulas": np.bytes_(formula), "calibration_missing_data": [65535]},
    }
    with h5py.File(path, "w") as file:
        file.create_dataset("image1/image_data", data=_map(stored).astype("u2"), compression="gzip")
        for name, attrs in groups.items():
            file.require_group(name).attrs.update(attrs)
