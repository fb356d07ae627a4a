"""Radar composites in ODIM's and KNMI's HDF5, given the CF attributes that mean the same as their own."""

import math
import re
from collections import ChainMap, Counter
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from functools import cache, lru_cache
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from stfmetrics.files.stored import Refusal, Stored, hdf5_variable, on_demand, plain_value

_RATE = {"units": "mm/h", "standard_name": "lwe_precipitation_rate"}
_AMOUNT = {"units": "mm", "standard_name": "lwe_thickness_of_precipitation_amount"}
_REFLECTIVITY = {"units": "dBZ", "standard_name": "equivalent_reflectivity_factor"}
_ODIM_QUANTITIES = {"RATE": _RATE, "ACRR": _AMOUNT} | dict.fromkeys(["DBZH", "DBZV", "DBZ", "TH", "TV"], _REFLECTIVITY)
_KNMI_UNITS = {"MM/H": _RATE, "MM": _AMOUNT, "DBZ": _REFLECTIVITY}
# The bottom of the usual 8-bit scale.
_NO_ECHO_DBZ = -32.0
_NUMBER = r"[-+]?[\d.]+(?:[eE][-+]?\d+)?"


class _Attributes(dict[str, Any]):
    """An HDF5 group's, each read when it is first used, since reading them all takes longer than reading the image."""

    def __init__(self, group: Any) -> None:
        self._attrs = group.attrs

    def __contains__(self, name: object) -> bool:
        return name in self.keys() or name in self._attrs

    def __missing__(self, name: str) -> Any:
        if name not in self._attrs:
            raise KeyError(name)
        return self.setdefault(name, plain_value(self._attrs[name]))


def open_composite(files: Any, path: str, wanted: str | None) -> list[Stored] | None:
    """The images of an HDF5 file, given its manager, or None if it is of neither kind."""
    names = list(files.acquire())
    if {"what", "dataset1"} <= set(names):
        found = _odim(files, path, wanted)
    elif {"overview", "geographic"} <= set(names):
        found = [_knmi(files, name, path) for name in names if re.fullmatch(r"image\d+", name)]
    else:
        return None
    counts = Counter(one.name for one in found)
    is_weather = ["standard_name" in one.variable.attrs for one in found]
    return [
        replace(one, name=one.name if counts[one.name] == 1 else str(one.alias), is_helper=any(is_weather) and not own)
        for one, own in zip(found, is_weather, strict=True)
    ]


def _odim(files: Any, path: str, wanted: str | None) -> list[Stored]:
    def members(group: Any, prefix: str) -> list[Any]:
        return [group[name] for name in group if re.fullmatch(rf"{prefix}\d+", name)]

    def inherited(kind: str, *groups: Any) -> ChainMap[str, Any]:
        """What a group says holds for all below it that do not say otherwise."""
        return ChainMap(*(_Attributes(group[kind]) for group in groups if kind in group))

    file = files.acquire()
    if (kind := inherited("what", file)["object"]) not in ("COMP", "IMAGE", "CVOL"):
        raise Refusal(f"{path} is an ODIM {kind}, and not a map. Grid it first, and pass it to `stf.score` in Python.")
    levels = [(data, dataset, file) for dataset in members(file, "dataset") for data in members(dataset, "data")]
    images = [(groups, inherited("what", *groups)) for groups in levels]
    known = [image for image in images if wanted is None and image[1]["quantity"] in _ODIM_QUANTITIES]
    return [
        _odim_image(files, path, groups[0]["data"], what, inherited("where", *groups))
        for groups, what in known or images
    ]


def _odim_image(files: Any, path: str, array: Any, what: Mapping[str, Any], where: Mapping[str, Any]) -> Stored:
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
    if "UL_lon" in where:
        left, top = projection(where["UL_lon"], where["UL_lat"])
    else:
        left, top = projection(where["LL_lon"], where["LL_lat"])[0], projection(where["UR_lon"], where["UR_lat"])[1]
    if (metres := _metres_per_unit(where["projdef"])) is None:
        left, top = where["LL_lon"], where["UR_lat"]
        steps = ((where["LL_lat"] - top) / array.shape[0], (where["UR_lon"] - left) / array.shape[1])
    else:
        steps = (-where["yscale"] / metres, where["xscale"] / metres)
    grid = _grid(where["projdef"], array.shape, (top, left), steps)
    return replace(_image(files, path, what["quantity"], array, attrs, moment(""), period, grid), stand_ins=stand_ins)


def _knmi(files: Any, name: str, path: str) -> Stored:
    def moment(text: str) -> np.datetime64:
        # The day ends at 24:00:00 in some products.
        day, _, time = text.partition(";")
        return np.datetime64(datetime.strptime(day, "%d-%b-%Y") + pd.Timedelta(time).to_pytimedelta(), "s")

    file = files.acquire()
    image, calibration = _Attributes(file[name]), _Attributes(file[name]["calibration"])
    overview, where = _Attributes(file["overview"]), _Attributes(file["geographic"])
    formula = calibration["calibration_formulas"].replace(" ", "").replace("+-", "-")
    if not (terms := re.fullmatch(rf"GEO=({_NUMBER})\*PV({_NUMBER})?", formula)):
        raise Refusal(f"{path} is calibrated by {formula!r}, and only the form GEO=A*PV+B is read.")
    quantity = _KNMI_UNITS.get(image["image_geo_parameter"].upper().rstrip("]").rpartition("[")[2], {})
    attrs = {**quantity, "scale_factor": float(terms[1]), "add_offset": float(terms[2] or 0)}
    codes = ("calibration_missing_data", "calibration_out_of_image")
    attrs["missing_value"] = [calibration[code] for code in codes if code in calibration]
    has_own_time = "image_datetime_valid" in image
    time, period = moment(image["image_datetime_valid"] if has_own_time else overview["product_datetime_end"]), None
    if quantity is _AMOUNT and not has_own_time:
        period = (moment(overview["product_datetime_start"]), time)

    definition = _Attributes(file["geographic/map_projection"])["projection_proj4_params"]
    metres = {"KM": 1000, "M": 1}.get(where["geo_dim_pixel"].split(",")[0])
    unit = metres / (_metres_per_unit(definition) or 1) if metres else 1
    steps = (unit * float(where["geo_pixel_size_y"]), unit * float(where["geo_pixel_size_x"]))
    corner = (steps[0] * float(where["geo_row_offset"]), steps[1] * float(where["geo_column_offset"]))
    array = file[name]["image_data"]
    return _image(files, path, name, array, attrs, time, period, _grid(definition, array.shape, corner, steps))


def _image(
    files: Any, path: str, name: str, array: Any, attrs: Any, time: Any, period: Any, grid: Mapping[str, Any]
) -> Stored:
    others = {**grid, "time": xr.Variable((), time, {"bounds": "period"} if period else {})}
    if period:
        others["period"] = xr.Variable("ends", np.array(period))
    variable = hdf5_variable(("y", "x"), array, attrs, files)
    return Stored(path, name, variable, others, alias=array.name[1:], close=files.close)


@cache
def _projection(definition: str) -> Any:
    import pyproj

    return pyproj.Proj(definition)


@cache
def _metres_per_unit(definition: str) -> float | None:
    """From the Earth's radius in the projection's unit, since KNMI gives that in km where PROJ assumes metres."""
    if (crs := _projection(definition).crs).is_geographic:
        return None
    radius = crs.ellipsoid.semi_major_metre / crs.axis_info[0].unit_conversion_factor
    return 10.0 ** round(math.log10(6.37e6 / radius))


@lru_cache(maxsize=8)
def _grid(definition: str, shape: tuple[int, int], corner: tuple[float, float], steps: tuple[float, float]) -> Any:
    """The coordinates of the pixels' centres, from the outer corner of the first. Pairs are (y, x)."""
    projection = _projection(definition)
    y, x = (edge + step * (np.arange(size) + 0.5) for edge, step, size in zip(corner, steps, shape, strict=True))
    if (metres := _metres_per_unit(definition)) is None:
        return {"lat": xr.Variable("y", y), "lon": xr.Variable("x", x)}

    def degrees(which: int) -> xr.Variable:
        def fetch(key: tuple[slice, slice]) -> np.ndarray:
            return projection(*np.meshgrid(x[key[1]], y[key[0]]), inverse=True)[which]

        return on_demand(("y", "x"), shape, float, fetch)

    km = metres / 1000
    plane = {"y": xr.Variable("y", y * km, {"units": "km"}), "x": xr.Variable("x", x * km, {"units": "km"})}
    return {**plane, "lon": degrees(0), "lat": degrees(1)}
