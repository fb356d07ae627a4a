"""Times as whole numbers of ticks, so that they compare exactly in any calendar.

A date counts microseconds from 1970. Any other number, such as a lead in months, is held in millionths.
"""

from typing import Any, Literal

import cftime
import numpy as np

Match = Literal["exact", "day", "month"]

TICKS = 10**6
DAY = 86400 * TICKS
#: Stands for a time that is missing. It is NumPy's NaT.
NO_TIME = np.iinfo(np.int64).min
#: Ticks in each unit of time, from the largest.
DURATIONS = {"days": DAY, "hours": 3600 * TICKS, "minutes": 60 * TICKS, "seconds": TICKS}
_OTHER_DURATIONS = {"weeks": 7 * DAY, "milliseconds": 1000, "microseconds": 1, "nanoseconds": 1e-3}
STANDARD = "proleptic_gregorian"
_EPOCH = "seconds since 1970-01-01"


def number_ticks(values: np.ndarray) -> np.ndarray:
    known = np.isfinite(values)
    # Through text, so that a float32 0.1 means 0.1.
    exact = np.where(known, values, 0).astype(str).astype(float)
    return np.where(known, np.round(exact * TICKS).astype(np.int64), NO_TIME)


def date_ticks(values: np.ndarray) -> tuple[np.ndarray, str]:
    """Decoded dates, to the nearest second, and their calendar."""
    if values.dtype.kind == "M":
        seconds = (values + np.timedelta64(500, "ms")).astype("datetime64[s]")
        return seconds.astype("datetime64[us]").astype(np.int64), STANDARD
    calendar = values.flat[0].calendar
    seconds = np.round(np.asarray(cftime.date2num(values.ravel(), _EPOCH, calendar), float)).astype(np.int64)
    return seconds.reshape(values.shape) * TICKS, STANDARD if calendar == "standard" else calendar


def date_part(ticks: np.ndarray, calendar: str, part: Any) -> np.ndarray:
    """`part(date)` for each time, computed once for each distinct one."""
    distinct, places = np.unique(ticks, return_inverse=True)
    return np.array([part(date) for date in cftime.num2date(distinct // TICKS, _EPOCH, calendar)])[places]


def month_number(ticks: np.ndarray, calendar: str) -> np.ndarray:
    return date_part(ticks, calendar, lambda date: date.year * 12 + date.month - 1)


def month_start(numbers: np.ndarray, calendar: str) -> np.ndarray:
    """The first instant of each of `month_number`'s months."""
    distinct, places = np.unique(numbers, return_inverse=True)
    dates = [cftime.datetime(int(number) // 12, int(number) % 12 + 1, 1, calendar=calendar) for number in distinct]
    return date_ticks(np.array(dates))[0][places]


def floored(ticks: np.ndarray, calendar: str, match: Match) -> np.ndarray:
    """The same value for all the times that count as one."""
    if match == "month":
        return month_start(month_number(ticks, calendar), calendar)
    return ticks // DAY * DAY if match == "day" else ticks


def is_monthly(ticks: np.ndarray) -> bool:
    steps = np.diff(np.unique(ticks))
    return bool(len(steps)) and 28 * DAY <= steps.min() <= 31 * DAY and len(np.unique(steps)) > 1


def duration_unit(text: str) -> str | None:
    """The full name, in the plural, of a unit of time."""
    short = {"d": "days", "h": "hours", "hr": "hours", "min": "minutes", "s": "seconds", "sec": "seconds"}
    text = text.strip().lower()
    stem = text.removesuffix("s") or text
    name = short.get(stem, stem + "s")
    return name if name in (*DURATIONS, *_OTHER_DURATIONS, "months", "years") else None


def duration_ticks(values: np.ndarray, unit: str) -> np.ndarray:
    """Durations of a fixed length, to the nearest second."""
    per_unit = (DURATIONS | _OTHER_DURATIONS)[unit]
    return number_ticks(np.round(values.astype(float) * (per_unit / TICKS)))
