"""Dates and durations as files spell them, in any CF calendar.

A date is a datetime64 that counts the seconds since 1970 in its own calendar. So pandas adds and compares the dates of
every calendar alike, and only their names need the calendar.
"""

import re
import warnings
from functools import partial
from typing import Any

import cftime
import numpy as np
import pandas as pd
import xarray as xr
from xarray.coding.times import decode_cf_datetime

from stfmetrics.files.units import units_of

STANDARD = "proleptic_gregorian"
DAY, SECOND = np.timedelta64(1, "D"), np.timedelta64(1, "s")
#: Seconds in each unit that leads are labelled in, from the largest.
LABEL_UNITS = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}
SECONDS = LABEL_UNITS | {"weeks": 604800, "milliseconds": 1e-3, "microseconds": 1e-6, "nanoseconds": 1e-9}
MONTHS = {"months": 1, "years": 12}
_SHORT = {"d": "days", "h": "hours", "hr": "hours", "min": "minutes", "s": "seconds", "sec": "seconds"}
_EPOCH = "seconds since 1970-01-01"
# Units that spell a date in digits, and the last two as CDO writes them, with the time of day as a fraction.
_DIGITS = {"yyyymm": "%Y%m", "yyyymmdd": "%Y%m%d", "yyyymmddhh": "%Y%m%d%H", "yyyymmddhhmm": "%Y%m%d%H%M"}
_DIGITS |= {"month as %y%m.%f": "%Y%m", "day as %y%m%d.%f": "%Y%m%d"}
_IN_NAME = re.compile(
    r"(?<!\d)((?:19|20)\d\d)[-_]?(0[1-9]|1[0-2])(?:[-_]?([0-3]\d)"
    r"(?:(?:[T_ -]?|\.t)([0-2]\d)(?::?([0-5]\d)(?::?([0-5]\d))?)?)?)?(?!\d)"
)


def duration_unit(text: str | None) -> str | None:
    """The full name, in the plural, of a unit of time."""
    text = (text or "").strip().lower()
    stem = text.removesuffix("s") or text
    name = "milliseconds" if text == "ms" else _SHORT.get(stem, stem + "s")
    return name if name in SECONDS | MONTHS else None


def holds_dates(variable: xr.Variable) -> bool:
    units = str(variable.attrs.get("units")).lower()
    if variable.dtype.kind == "O" and variable.size:
        return isinstance(variable.values.flat[0], cftime.datetime)
    return variable.dtype.kind == "M" or " since " in units or units in _DIGITS


def holds_durations(variable: xr.Variable) -> bool:
    return variable.dtype.kind == "m" or duration_unit(units_of(variable.attrs)) is not None


def counts_months(attrs: Any) -> bool:
    units = str(attrs.get("units")).lower()
    return duration_unit(units.partition(" since ")[0]) == "months" or _DIGITS.get(units) == "%Y%m"


def durations(values: Any, unit: str) -> np.ndarray:
    """To the nearest second, with NaT for NaN."""
    return np.round(np.asarray(values, float) * SECONDS[unit]).astype("m8[s]")


def decode_dates(values: np.ndarray, attrs: Any) -> tuple[np.ndarray, str]:
    """Dates to the nearest second, and their calendar, from numbers with units, ISO text or date objects."""
    units, shape = units_of(attrs) or "", values.shape
    calendar = str(attrs.get("calendar", "standard")).lower()
    calendar = {"360": "360_day", "365": "noleap", "none": "standard"}.get(calendar, calendar)
    step, since, epoch = units.partition(" since ")
    if values.dtype.kind in "iuf":
        known = np.isfinite(values)
        numbers = values[known]
        if not since:
            whole = numbers.astype(np.int64)
            found = pd.to_datetime(whole.astype(str), format=_DIGITS[units.lower()]).to_numpy()
            found, calendar = _as_seconds(found + durations((numbers - whole) * units.startswith("day"), "days"))
        elif (unit := duration_unit(step)) in MONTHS:
            first, calendar = decode_dates(np.zeros(1), {"units": f"days since {epoch}", "calendar": calendar})
            months = numbers * MONTHS[unit] + (date_part(first, calendar, "day") - 1) / 30
            whole = np.floor(months + 1e-3).astype(int)
            found = month_start(month_number(first, calendar) + whole, calendar)
            found = found + durations(np.round((months - whole) * 30, 2), "days")
        else:
            with warnings.catch_warnings(action="ignore"):
                found = decode_cf_datetime(numbers, f"{unit or step} since {epoch}", calendar, time_unit="us")
            found, calendar = _as_seconds(found)
        dates = np.full(shape, "NaT", "M8[s]")
        dates[known] = found
        return dates, calendar
    if values.dtype.kind != "M" and not isinstance(values.flat[0], cftime.datetime):
        values = pd.to_datetime(values.ravel().astype(str), format="ISO8601", utc=True).tz_localize(None).to_numpy()
    dates, calendar = _as_seconds(values.ravel())
    return dates.reshape(shape), calendar


def _as_seconds(dates: np.ndarray) -> tuple[np.ndarray, str]:
    if dates.dtype.kind == "M":
        return (dates + np.timedelta64(500, "ms")).astype("M8[s]"), STANDARD
    calendar = dates[0].calendar
    seconds = np.round(np.asarray(cftime.date2num(dates, _EPOCH, calendar), float))
    return seconds.astype("M8[s]"), STANDARD if calendar == "standard" else calendar


def _each(dates: Any, calendar: str, function: Any) -> np.ndarray:
    """`function(date)`, computed once for each distinct date."""
    distinct, places = np.unique(np.asarray(dates, "M8[s]").astype(np.int64), return_inverse=True)
    return np.array([function(date) for date in cftime.num2date(distinct, _EPOCH, calendar)])[places]


def date_part(dates: Any, calendar: str, name: str) -> np.ndarray:
    """The "month", "day", "dayofyear" or "hour"."""
    return _each(dates, calendar, lambda date: getattr(date, name.replace("dayofyear", "dayofyr")))


def date_text(dates: Any, calendar: str) -> np.ndarray:
    return _each(dates, calendar, lambda date: date.isoformat())


def month_number(dates: Any, calendar: str) -> np.ndarray:
    return _each(dates, calendar, lambda date: date.year * 12 + date.month - 1)


def month_start(numbers: Any, calendar: str) -> np.ndarray:
    """The first instant of each of `month_number`'s months."""
    distinct, places = np.unique(numbers, return_inverse=True)
    dates = [cftime.datetime(int(number) // 12, int(number) % 12 + 1, 1, calendar=calendar) for number in distinct]
    return _as_seconds(np.array(dates))[0][places]


def date_in_name(name: str, calendar: str) -> tuple[np.datetime64, np.timedelta64] | None:
    """The one date in a file's name, and the span of time that its last field stands for."""
    if len(found := _IN_NAME.findall(name)) != 1:
        return None
    fields: list[Any] = [int(field) for field in found[0] if field]
    try:
        date = partial(cftime.datetime, calendar=calendar)(*(fields if len(fields) > 2 else [*fields, 1]))
    except ValueError:
        return None
    return _as_seconds(np.array([date]))[0][0], [31 * 86400, 86400, 3600, 60, 1][len(fields) - 2] * SECOND
