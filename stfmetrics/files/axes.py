"""Which axis of a variable is which, and which of its coordinates hold the start, the lead and the valid time."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import xarray as xr

from stfmetrics.files.dates import holds_dates, holds_durations
from stfmetrics.files.stored import Stored

TimeMeaning = Literal["start", "valid"]

# For each role: the CF attributes that mark it, and the names that it has in files without them.
_ROLES: dict[str, tuple[dict[str, str], str]] = {
    "start": (
        {"standard_name": "forecast_reference_time"},
        "init_time init initial_time initialization_time start_time start start_date reftime reference_time "
        "forecast_reference_time issue_time",
    ),
    "lead": (
        {"standard_name": "forecast_period"},
        "lead_time lead leadtime step prediction_timedelta forecast_period forecast_hour forecast_day horizon "
        "forecastmonth",
    ),
    "valid": ({}, "valid_time validity_time target_time verifying_time"),
    "time": ({"standard_name": "time", "axis": "T", "_CoordinateAxisType": "Time"}, "time t date datetime"),
    "member": (
        {"standard_name": "realization"},
        "member members number realization ensemble ensemble_member ens member_id ens_number",
    ),
    "latitude": ({"standard_name": "latitude", "units": "degrees?_?(N|north)"}, "lat latitude nav_lat"),
    "longitude": ({"standard_name": "longitude", "units": "degrees?_?(E|east)"}, "lon longitude nav_lon"),
    "y": (
        {"standard_name": "projection_y_coordinate|grid_latitude", "axis": "Y", "_CoordinateAxisType": "GeoY"},
        "y yc ygrid rlat nj j south_north row",
    ),
    "x": (
        {"standard_name": "projection_x_coordinate|grid_longitude", "axis": "X", "_CoordinateAxisType": "GeoX"},
        "x xc xgrid rlon ni i west_east col column",
    ),
    "point": (
        {"cf_role": "timeseries_id"},
        "station stations station_id station_name site location point points values cell cells ncells node nodes",
    ),
    "channel": (
        {"standard_name": "air_pressure|height|depth|altitude|model_level_number", "axis": "Z", "positive": "up|down"},
        "channel level lev plev pressure_level isobaricinhpa depth variable band",
    ),
    "sample": ({}, "sample samples batch event"),
}
# In cfgrib's and WeatherBench's files, which have these leads, `time` is the start.
_LEADS_AFTER_TIME = ("step", "prediction_timedelta", "forecastMonth")
_WORDS = {"B": "start", "T": "lead", "M": "member", "C": "channel", "H": "rows", "W": "columns", "P": "points"}
_LETTERS = "B or N (sample), T (lead or time), M (member), C (channel), and H and W or else P (point)"


@dataclass(frozen=True)
class Axes:
    #: The axis behind each layout letter that the variable has. Any other axis has length 1.
    dims: Mapping[str, str]
    #: The variable behind each role that the file has a coordinate for.
    coordinates: Mapping[str, str]

    def along(self, letters: str) -> list[str]:
        return [self.dims[letter] for letter in letters if letter in self.dims]

    def describe(self, sizes: Mapping[str, int]) -> str:
        words = _WORDS | ({"T": "time"} if set(self.coordinates) & {"start", "lead", "valid"} == {"valid"} else {})
        if "valid" in self.coordinates and "start" not in self.coordinates and "B" in self.dims:
            words["B"] = "valid time"
        if self.dims.get("B") == "frame":
            words["B"] = "starts and leads"
        return ", ".join(f"{words[letter]} = {dim} ({sizes[dim]})" for letter, dim in self.dims.items())


def _is_marked(variable: xr.Variable, marks: Mapping[str, str]) -> bool:
    attrs = variable.attrs
    return any(re.fullmatch(marks[key], str(attrs[key]), re.IGNORECASE) for key in marks.keys() & attrs.keys())


def find_roles(stored: Stored) -> dict[str, str]:
    """The coordinate, or bare axis, that plays each role."""
    neighbours = {name: one for name, one in stored.neighbours.items() if one.ndim <= 2}
    candidates = list(dict.fromkeys([*stored.sizes, *neighbours]))
    roles: dict[str, str] = {}
    for role, (marks, names) in _ROLES.items():
        fitting = [name for name in candidates if name in neighbours and _is_marked(neighbours[name], marks)]
        fitting += [name for name in candidates if name.lower() in names.split()]
        if role == "time":
            fitting += [dim for dim in stored.sizes if dim in neighbours and holds_dates(neighbours[dim])]
        if role == "channel":
            # A map of heights describes the cells, and is no axis.
            fitting = [name for name in fitting if not set(_dims_of(stored, name)) & _cell_axes(stored, roles)]
        if fitting := [name for name in fitting if name not in roles.values()]:
            # An axis comes before a scalar that also fits.
            roles[role] = min(fitting, key=lambda name: name not in stored.sizes)
    return roles


def _dims_of(stored: Stored, name: str | None) -> tuple[str, ...]:
    if name in stored.neighbours:
        return tuple(map(str, stored.neighbours[name].dims))
    return () if name is None else (name,)


def _cell_axes(stored: Stored, roles: Mapping[str, str]) -> set[str]:
    return set(cell_dims(stored, roles).values())


def cell_dims(stored: Stored, roles: Mapping[str, str]) -> dict[str, str]:
    """The axes H and W, or P, or none."""
    plain = {name.lower(): name for name in stored.sizes}
    y, x, latitude, longitude = (_dims_of(stored, roles.get(role)) for role in ("y", "x", "latitude", "longitude"))
    pairs = [y + x, latitude + longitude, latitude, tuple(plain[name] for name in ("height", "width") if name in plain)]
    if pair := next((pair for pair in pairs if len(pair) == len(set(pair)) == 2), None):
        return {"H": pair[0], "W": pair[1]}
    lists = [pair[:1] for pair in pairs[:2] if len(pair) == 2] + [_dims_of(stored, roles.get("point"))]
    return next(({"P": dims[0]} for dims in lists if len(dims) == 1), {})


def _settle_time(stored: Stored, roles: dict[str, str], meaning: TimeMeaning | None) -> None:
    """Decide whether a plain `time` is the start, the lead or the valid time."""
    time = roles.pop("time", None)
    if time in stored.neighbours and "lead" not in roles and holds_durations(stored.neighbours[time]):
        # GraphCast's `time` holds leads, beside `datetime`.
        dated = [name for name, one in stored.neighbours.items() if holds_dates(one)]
        if dated:
            roles["lead"], time = time, next((name for name in dated if name not in roles.values()), None)
    if time is None or {"start", "valid"} <= set(roles):
        return
    own, of_lead = set(_dims_of(stored, time)), set(_dims_of(stored, roles.get("lead")))
    if "start" in roles or "lead" not in roles or own & of_lead:
        roles.setdefault("valid", time)
        return
    if "valid" not in roles and meaning is None:
        is_cf_time = time in stored.neighbours and stored.neighbours[time].attrs.get("standard_name") == "time"
        is_analysis = not of_lead and not stored.unpacked(stored.neighbours[roles["lead"]]).any()
        if is_cf_time and not is_analysis and roles["lead"] not in _LEADS_AFTER_TIME:
            raise ValueError(
                f"In {stored.path}, {time!r} beside {roles['lead']!r} may be the start or the valid time. "
                "Pass --time-is start or --time-is valid."
            )
    roles["valid" if meaning == "valid" and "valid" not in roles else "start"] = time


def _named_dims(stored: Stored, roles: Mapping[str, str]) -> dict[str, str]:
    dims = cell_dims(stored, roles)
    order = [("M", "member"), ("T", "lead"), ("B", "start"), ("B", "sample"), ("T", "valid"), ("B", "valid")]
    for letter, role in [*order, ("C", "channel")]:
        free = [dim for dim in _dims_of(stored, roles.get(role)) if dim not in dims.values()]
        if free and letter not in dims:
            dims[letter] = free[-1]
    return dims


def find_axes(stored: Stored, layout: str | None, option: str, time_is: TimeMeaning | None = None) -> Axes:
    """The axes by their names and attributes, or by `layout` where those do not settle them all."""
    roles = find_roles(stored)
    _settle_time(stored, roles, time_is)
    dims, subject = _named_dims(stored, roles), f"{stored.path}:{stored.name}"
    unknown = [dim for dim, size in stored.sizes.items() if dim not in dims.values() and size > 1]
    if unknown or not dims:
        if layout is None:
            cause = f"has axes that are not known: {', '.join(unknown)}" if stored.has_axis_names else "names no axes"
            raise ValueError(
                f"{subject}, of shape {stored.variable.shape}, {cause}. Pass {option} with a letter for each axis, "
                f"as in BTHW: {_LETTERS}."
            )
        letters = _parse_layout(layout, option)
        if len(letters) != len(stored.sizes):
            raise ValueError(
                f"{subject} has shape {stored.variable.shape}, but the layout {layout} has {len(letters)} axes. "
                f"Correct {option}."
            )
        dims = dict(zip(letters, stored.sizes, strict=True))
        for letter, role in (("B", "sample"), ("T", "lead"), ("P", "point")):
            if letter in dims and dims[letter] not in roles.values():
                roles.setdefault(role, dims[letter])
    return with_coordinates(stored, dims, roles)


def with_coordinates(stored: Stored, dims: Mapping[str, Any], roles: Mapping[str, str]) -> Axes:
    coordinates = {role: name for role, name in roles.items() if name in stored.neighbours}
    return Axes({letter: dims[letter] for letter in _WORDS if letter in dims}, coordinates)


def _parse_layout(layout: str, option: str) -> str:
    letters = layout.upper().replace("N", "B")
    cells = "".join(sorted(set(letters) - set("BTMC")))
    if len(set(letters)) < len(letters) or cells not in ("", "HW", "P"):
        raise ValueError(f"{option} {layout} is not a layout. Name each axis once, from {_LETTERS}.")
    return letters
