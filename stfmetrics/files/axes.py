"""Which axis of a variable is which, and which of its coordinates hold the start, the lead and the valid time."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import cf_xarray  # noqa: F401  It adds the `.cf` accessor.
import xarray as xr

from stfmetrics.engine.layout import Layout
from stfmetrics.files.stores import Stored

TimeMeaning = Literal["start", "valid"]

# For each role: the keys by which cf-xarray finds it, and the names that it has in files without CF attributes.
_ROLES = {
    "start": (
        ["forecast_reference_time"],
        "init_time init initial_time initialization_time start_time start start_date reftime reference_time "
        "forecast_reference_time issue_time",
    ),
    "lead": (
        ["forecast_period"],
        "lead_time lead leadtime step prediction_timedelta forecast_period forecast_hour forecast_day horizon",
    ),
    "valid": ([], "valid_time validity_time target_time"),
    "time": (["T", "time"], "time t date datetime"),
    "member": (["realization"], "member members number realization ensemble ensemble_member ens member_id"),
    "latitude": (["latitude"], "lat latitude nav_lat"),
    "longitude": (["longitude"], "lon longitude nav_lon"),
    "y": (["Y"], "y yc ygrid rlat nj j south_north row"),
    "x": (["X"], "x xc xgrid rlon ni i west_east col column"),
    "channel": (["Z", "vertical"], "channel level lev plev pressure_level isobaricinhpa depth variable band"),
    "sample": ([], "sample samples batch event"),
}
# In cfgrib's and WeatherBench's files, which have these leads, `time` is the start.
_LEADS_AFTER_TIME = ("step", "prediction_timedelta")
_WORDS = {"B": "start", "T": "lead", "M": "member", "C": "channel", "H": "rows", "W": "columns"}


@dataclass(frozen=True)
class Axes:
    #: The axis behind each layout letter that the variable has. Any other axis has length 1.
    dims: Mapping[str, str]
    #: The variable behind each role that the file has a coordinate for.
    coordinates: Mapping[str, str]

    def describe(self, sizes: Mapping[str, int]) -> str:
        words = _WORDS | ({"T": "time"} if set(self.coordinates) & {"start", "lead", "valid"} == {"valid"} else {})
        if "valid" in self.coordinates and "start" not in self.coordinates and "B" in self.dims:
            words["B"] = "valid time"
        return ", ".join(f"{words[letter]} = {dim} ({sizes[dim]})" for letter, dim in self.dims.items())


def find_roles(stored: Stored) -> dict[str, str]:
    """The coordinate, or bare axis, that plays each role."""
    neighbours = stored.neighbours
    cf = xr.Dataset(coords={name: one for name, one in neighbours.items() if one.ndim <= 2}).cf
    marked = {**cf.standard_names, **cf.axes, **cf.coordinates}
    # An axis comes before a scalar that also fits.
    candidates = list(dict.fromkeys([*stored.dims, *neighbours]))
    roles: dict[str, str] = {}
    for role, (keys, names) in _ROLES.items():
        fitting = [name for name in candidates if any(name in marked.get(key, ()) for key in keys)]
        fitting += [name for name in candidates if name.lower() in names.split()]
        if role == "time":
            fitting += [dim for dim in stored.dims if dim in neighbours and _holds_dates(neighbours[dim])]
        fitting = [name for name in fitting if name not in roles.values()]
        if fitting:
            roles[role] = min(fitting, key=lambda name: name not in stored.dims)
    return roles


def _holds_dates(variable: xr.Variable) -> bool:
    return variable.dtype.kind == "M" or " since " in str(variable.attrs.get("units"))


def _dims_of(stored: Stored, name: str | None) -> tuple[str, ...]:
    if name in stored.neighbours:
        return tuple(map(str, stored.neighbours[name].dims))
    return () if name is None else (name,)


def grid_dims(stored: Stored, roles: Mapping[str, str]) -> dict[str, str]:
    """The axes H and W, or neither."""
    plain = {name.lower(): name for name in stored.dims}
    pairs = [
        _dims_of(stored, roles.get("y")) + _dims_of(stored, roles.get("x")),
        _dims_of(stored, roles.get("latitude")) + _dims_of(stored, roles.get("longitude")),
        _dims_of(stored, roles.get("latitude")),
        tuple(plain[name] for name in ("height", "width") if name in plain),
    ]
    return next(({"H": pair[0], "W": pair[1]} for pair in pairs if len(pair) == len(set(pair)) == 2), {})


def _settle_time(stored: Stored, roles: dict[str, str], meaning: TimeMeaning | None) -> None:
    """Decide whether a plain `time` is the start or the valid time."""
    time = roles.pop("time", None)
    if time is None or {"start", "valid"} <= set(roles):
        return
    own, of_lead = set(_dims_of(stored, time)), set(_dims_of(stored, roles.get("lead")))
    if "start" in roles or "lead" not in roles or own & of_lead:
        roles.setdefault("valid", time)
        return
    if "valid" not in roles and meaning is None:
        is_cf_time = time in stored.neighbours and stored.neighbours[time].attrs.get("standard_name") == "time"
        is_analysis = not of_lead and not stored.decoded(roles["lead"]).values.any()
        if is_cf_time and not is_analysis and roles["lead"] not in _LEADS_AFTER_TIME:
            raise ValueError(
                f"In {stored.path}, {time!r} beside {roles['lead']!r} may be the start or the valid time. "
                "Pass --time-is start or --time-is valid."
            )
    roles["valid" if meaning == "valid" and "valid" not in roles else "start"] = time


def _named_dims(stored: Stored, roles: Mapping[str, str]) -> dict[str, str]:
    dims = grid_dims(stored, roles)
    order = [("T", "lead"), ("B", "start"), ("B", "sample"), ("T", "valid"), ("B", "valid")]
    for letter, role in [*order, ("M", "member"), ("C", "channel")]:
        free = [dim for dim in _dims_of(stored, roles.get(role)) if dim not in dims.values()]
        if free and letter not in dims:
            dims[letter] = free[-1]
    return dims


def find_axes(stored: Stored, layout: str | None, option: str, time_is: TimeMeaning | None = None) -> Axes:
    """The axes by their names and attributes, or by `layout` where those do not settle them all."""
    roles = find_roles(stored)
    _settle_time(stored, roles, time_is)
    dims = _named_dims(stored, roles)
    unknown = [dim for dim, size in stored.sizes.items() if dim not in dims.values() and size > 1]
    if unknown or not dims:
        if layout is None:
            cause = "names no axes" if stored.names is None else f"has axes that are not known: {', '.join(unknown)}"
            raise ValueError(
                f"{stored.path}:{stored.name}, of shape {stored.shape}, {cause}. Pass {option} with a letter for each "
                "axis, as in BTHW: B or N (sample), T (lead or time), M (member), C (channel), H and W."
            )
        letters = Layout.parse(layout).preds
        if len(letters) != len(stored.shape):
            raise ValueError(
                f"{stored.path}:{stored.name} has shape {stored.shape}, but the layout {layout} has {len(letters)} "
                f"axes. Correct {option}."
            )
        dims = dict(zip(letters, stored.dims, strict=True))
        for letter, role in (("B", "sample"), ("T", "lead")):
            if letter in dims and dims[letter] not in roles.values():
                roles.setdefault(role, dims[letter])
    coordinates = {role: name for role, name in roles.items() if name in stored.neighbours}
    return Axes({letter: dims[letter] for letter in "BTMCHW" if letter in dims}, coordinates)
