"""Radar composites in ODIM's and KNMI's HDF5, given the CF attributes that mean the same as their own."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from functools import cache, lru_cache
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from stfmetrics.files.stored import Refusal, Stored, on_demand, plain_attributes

_RATE = {"units": "mm/h", "standard_name": "lwe_precipitation_rate"}
_AMOUNT = {"units": "mm", "standard_name": "lwe_thickness_of_precipitation_amount"}
_REFLECTIVITY = {"units": "dBZ", "standard_name": "equivalent_reflectivity_factor"}
_ODIM_QUANTITIES = {"RATE": _RATE, "ACRR": _AMOUNT} | dict.fromkeys(["DBZH", "DBZV", "DBZ", "TH", "TV"], _REFLECTIVITY)
_KNMI_UNITS = {"MM/H": _RATE, "MM": _AMOUNT, "DBZ": _REFLECTIVITY}
# The bottom of the usual 8-bit scale.
_NO_ECHO_DBZ = -32.0
_NUMBER = r"[-+]?[\d.]+(?:[eE][-+]?\d+)?"


def open_composite(file: Any, path: str) -> list[Stored] | None:
    """The images of an open HDF5 file, or None if it is of neither kind."""
    if "what" in file and "dataset1" in file:
        found = _odim(file, path)
    elif "overview" in file and "geographic" in file:
        found = [_knmi(file, name, path) for name in file if re.fullmatch(r"image\d+", name)]
    else:
        return None
    counts = Counter(one.name for one in found)
    is_weather = ["standard_name" in one.variable.attrs for one in found]
    return [
        replace(one, name=one.name if counts[one.name] == 1 else str(one.alias), is_helper=any(is_weather) and not own)
        for one, own in zip(found, is_weather, strict=True)
    ]


def _odim(file: Any, path: str) -> list[Stored]:
    def inherited(kind: str, *groups: Any) -> dict[str, Any]:
        return {key: x for group in groups if kind in group for key, x in plain_attributes(group[kind]).items()}

    top = {kind: inherited(kind, file) for kind in ("what", "where")}
    if (kind := top["what"]["object"]) not in ("COMP", "IMAGE", "CVOL"):
        raise Refusal(f"{path} is an ODIM {kind}, and not a map. Grid it first, and pass it to `stf.score` in Python.")
    found = []
    for dataset in (file[name] for name in file if re.fullmatch(r"dataset\d+", name)):
        for data in (dataset[name] for name in dataset if re.fullmatch(r"data\d+", name)):
            what, where = (top[kind] | inherited(kind, dataset, data) for kind in ("what", "where"))
            found.append(_odim_image(path, data["data"], what, where))
    return found


def _odim_image(path: str, array: Any, what: Mapping[str, Any], where: Mapping[str, Any]) -> Stored:
    def moment(prefix: str) -> np.datetime64:
        return np.datetime64(datetime.strptime(what[f"{prefix}date"] + what[f"{prefix}time"], "%Y%m%d%H%M%S"), "s")

    quantity = _ODIM_QUANTITIES.get(what["quantity"], {})
    attrs = {**quantity, "scale_factor": what.get("gain", 1), "add_offset": what.get("offset", 0)}
    attrs["missing_value"] = [
        what[code] for code in (["nodata"] if quantity else ["nodata", "undetect"]) if code in what
    ]
    # `undetect` is a cell that was seen to be dry, and `nodata` one that was not seen.
    stand_ins = {}
    if quantity and "undetect" in what:
        lowest = attrs["add_offset"] if what["undetect"] == 0 and attrs["add_offset"] < 0 else _NO_ECHO_DBZ
        stand_ins[what["undetect"]] = lowest if quantity is _REFLECTIVITY else 0.0
    period = (moment("start"), moment("end")) if quantity is _AMOUNT and "startdate" in what else None
    # The corners are those of the outer pixels' edges, and the first row is the northernmost.
    projection = _projection(where["projdef"])
    left, top = projection(where["UL_lon"], where["UL_lat"]) if "UL_lon" in where else (math.nan, math.nan)
    if math.isnan(left):
        left, top = projection(where["LL_lon"], where["LL_lat"])[0], projection(where["UR_lon"], where["UR_lat"])[1]
    steps = (-where["yscale"], where["xscale"])
    if projection.crs.is_geographic:
        steps = ((where["LL_lat"] - top) / array.shape[0], (where["UR_lon"] - left) / array.shape[1])
    else:
        steps = (steps[0] / _metres_per_unit(projection), steps[1] / _metres_per_unit(projection))
    grid = _grid(where["projdef"], array.shape, (top, left), steps)
    return replace(_image(path, what["quantity"], array, attrs, moment(""), period, grid), stand_ins=stand_ins)


def _knmi(file: Any, name: str, path: str) -> Stored:
    def moment(text: str) -> np.datetime64:
        # The day ends at 24:00:00 in some products.
        day, _, time = text.partition(";")
        return np.datetime64(datetime.strptime(day, "%d-%b-%Y") + pd.Timedelta(time).to_pytimedelta(), "s")

    image, calibration = plain_attributes(file[name]), plain_attributes(file[name]["calibration"])
    overview, where = plain_attributes(file["overview"]), plain_attributes(file["geographic"])
    formula = calibration["calibration_formulas"].replace(" ", "").replace("+-", "-")
    if not (terms := re.fullmatch(rf"GEO=({_NUMBER})\*PV({_NUMBER})?", formula)):
        raise Refusal(f"{path} is calibrated by {formula!r}, and only the form GEO=A*PV+B is read.")
    quantity = _KNMI_UNITS.get(image["image_geo_parameter"].upper().rstrip("]").rpartition("[")[2], {})
    attrs = {**quantity, "scale_factor": float(terms[1]), "add_offset": float(terms[2] or 0)}
    codes = ("calibration_missing_data", "calibration_out_of_image")
    attrs["missing_value"] = [calibration[code] for code in codes if code in calibration]
    time, period = moment(image.get("image_datetime_valid") or overview["product_datetime_end"]), None
    if quantity is _AMOUNT and "image_datetime_valid" not in image:
        period = (moment(overview["product_datetime_start"]), time)

    definition = plain_attributes(file["geographic/map_projection"])["projection_proj4_params"]
    metres = {"KM": 1000, "M": 1}.get(where["geo_dim_pixel"].split(",")[0])
    unit = metres / _metres_per_unit(_projection(definition)) if metres else 1
    steps = (unit * float(where["geo_pixel_size_y"]), unit * float(where["geo_pixel_size_x"]))
    corner = (steps[0] * float(where["geo_row_offset"]), steps[1] * float(where["geo_column_offset"]))
    array = file[name]["image_data"]
    return _image(path, name, array, attrs, time, period, _grid(definition, array.shape, corner, steps))


def _image(path: str, name: str, array: Any, attrs: Any, time: Any, period: Any, grid: Mapping[str, Any]) -> Stored:
    others = {**grid, "time": xr.Variable((), time, {"bounds": "period"} if period else {})}
    if period:
        others["period"] = xr.Variable("ends", np.array(period))
    variable = on_demand(("y", "x"), array.shape, array.dtype, array.__getitem__, attrs)
    return Stored(path, name, variable, others, alias=array.name[1:], close=array.file.close)


@cache
def _projection(definition: str) -> Any:
    import pyproj

    return pyproj.Proj(definition)


def _metres_per_unit(projection: Any) -> float:
    """From the Earth's radius in the projection's unit, since KNMI gives that in km where PROJ assumes metres."""
    radius = projection.crs.ellipsoid.semi_major_metre / projection.crs.axis_info[0].unit_conversion_factor
    return 10.0 ** round(math.log10(6.37e6 / radius))


@lru_cache(maxsize=8)
def _grid(definition: str, shape: tuple[int, int], corner: tuple[float, float], steps: tuple[float, float]) -> Any:
    """The coordinates of the pixels' centres, from the outer corner of the first. Pairs are (y, x)."""
    projection = _projection(definition)
    y, x = (edge + step * (np.arange(size) + 0.5) for edge, step, size in zip(corner, steps, shape, strict=True))
    if projection.crs.is_geographic:
        return {"lat": xr.Variable("y", y), "lon": xr.Variable("x", x)}

    def degrees(which: int) -> xr.Variable:
        def fetch(key: tuple[slice, slice]) -> np.ndarray:
            return projection(*np.meshgrid(x[key[1]], y[key[0]]), inverse=True)[which]

        return on_demand(("y", "x"), shape, float, fetch)

    km = _metres_per_unit(projection) / 1000
    plane = {"y": xr.Variable("y", y * km, {"units": "km"}), "x": xr.Variable("x", x * km, {"units": "km"})}
    return {**plane, "lon": degrees(0), "lat": degrees(1)}
