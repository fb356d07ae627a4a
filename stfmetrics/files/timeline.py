"""The start, the lead and the valid time of every frame of a variable."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import xarray as xr

from stfmetrics.files import clock
from stfmetrics.files.axes import Axes
from stfmetrics.files.stores import Stored
from stfmetrics.files.units import units_of
from stfmetrics.measure.arrays import digest

NUMBERS, LABELS = "plain numbers", "sample labels"


@dataclass(frozen=True, eq=False)
class Timeline:
    """One entry for each frame that has a time, in ticks. A plain series has only `valid`."""

    frames: np.ndarray
    start: np.ndarray | None
    lead: np.ndarray | None
    valid: np.ndarray | None
    #: A CF calendar, or `NUMBERS` or `LABELS` where the times are not dates.
    calendar: str
    #: "seconds", "months", or None for leads that are plain numbers.
    lead_unit: str | None = None
    #: The unit in which the file gives its leads.
    lead_label_unit: str | None = None
    #: Which times count as one, where the file implies it.
    match: clock.Match = "exact"
    #: True where the starts, or the times of a series, only count the file's frames.
    numbered: bool = False
    #: The same for the leads.
    numbered_leads: bool = False

    @property
    def is_dated(self) -> bool:
        return self.calendar not in (NUMBERS, LABELS)

    def text(self, ticks: np.ndarray) -> list[str]:
        if self.is_dated:
            return clock.date_part(ticks, self.calendar, lambda date: date.isoformat()).tolist()
        return [f"{tick / clock.TICKS:.15g}" for tick in ticks]

    def by_month(self) -> "Timeline":
        """With leads that count months."""
        if self.start is None or self.valid is None:
            return self
        start, valid = (clock.month_number(ticks, self.calendar) for ticks in (self.start, self.valid))
        lead = self.lead if self.lead_unit == "months" else (valid - start) * clock.TICKS
        return replace(self, lead=lead, lead_unit="months")


def join(timelines: Sequence[Timeline], first_frames: np.ndarray, subject: str) -> Timeline:
    """The timeline of several files, whose frames are numbered on from `first_frames`."""
    kinds = {(one.calendar, one.lead_unit, one.start is None, one.valid is None) for one in timelines}
    if len(kinds) > 1:
        raise ValueError(f"The files of {subject} differ in their calendars or time axes. Narrow the pattern.")

    def joined(name: str) -> np.ndarray | None:
        parts = [getattr(one, name) for one in timelines]
        return None if parts[0] is None else np.concatenate(parts)

    frames = np.concatenate([one.frames + first for one, first in zip(timelines, first_frames, strict=True)])
    return replace(timelines[0], frames=frames, start=joined("start"), lead=joined("lead"), valid=joined("valid"))


def read_timeline(stored: Stored, axes: Axes, lead_unit: str | None) -> Timeline | None:
    """None if coordinates do not tell the samples apart, so that only their positions can."""
    sizes = {axes.dims[letter]: stored.sizes[axes.dims[letter]] for letter in "BT" if letter in axes.dims}
    roles = [role for role in ("start", "valid", "lead") if role in axes.coordinates]
    given = {role: stored.decoded(axes.coordinates[role]) for role in roles}
    if "start" not in given and "valid" not in given and "sample" in axes.coordinates:
        given["sample"] = stored.decoded(axes.coordinates["sample"])
    covered = {dim for variable in given.values() for dim in variable.dims}
    if set(given) <= {"lead"} or (sizes.get(axes.dims.get("B", ""), 1) > 1 and axes.dims["B"] not in covered):
        return None
    if numbered_leads := "T" in axes.dims and axes.dims["T"] not in covered:
        given["lead"] = xr.Variable(axes.dims["T"], np.arange(1, sizes[axes.dims["T"]] + 1))

    def spread(role: str, ticks: np.ndarray) -> np.ndarray:
        variable = xr.Variable(given[role].dims, ticks)
        return variable.squeeze([dim for dim in variable.dims if dim not in sizes]).set_dims(sizes).values.ravel()

    times, calendar = {}, NUMBERS
    for role in ("sample", "start", "valid"):
        if role in given:
            ticks, calendar = _instants(stored, given[role].values, role == "sample")
            times[role.replace("sample", "start")] = spread(role, ticks)
    line = Timeline(
        np.arange(np.prod(list(sizes.values()), dtype=int)), None, None, None, calendar, numbered_leads=numbered_leads
    )
    if "lead" in given:
        ticks, line = lead_ticks(stored, given["lead"], lead_unit, line)
        times["lead"] = spread("lead", ticks)
    known = np.all([ticks != clock.NO_TIME for ticks in times.values()], axis=0)
    if not known.any():
        raise ValueError(f"Every time in {stored.path} is missing.")
    start, lead, valid = (times[role][known] if role in times else None for role in ("start", "lead", "valid"))
    return _completed(replace(line, frames=line.frames[known], start=start, lead=lead, valid=valid))


def _instants(stored: Stored, values: np.ndarray, are_labels: bool) -> tuple[np.ndarray, str]:
    if values.dtype.kind == "M" or hasattr(values.flat[0], "calendar"):
        return clock.date_ticks(values)
    if values.dtype.kind in "iuf":
        return clock.number_ticks(values), LABELS if are_labels else NUMBERS
    if are_labels:
        return np.vectorize(lambda label: int(digest(str(label)), 16))(values), LABELS
    try:
        dates = pd.to_datetime(values.ravel().astype(str), format="ISO8601", utc=True)
    except ValueError:
        raise ValueError(
            f"The times of {stored.path} are text, and not all dates such as 2020-01-31T12:00. Save them as dates."
        ) from None
    return clock.date_ticks(dates.tz_localize(None).to_numpy().reshape(values.shape))


def lead_ticks(stored: Stored, lead: xr.Variable, fallback: str | None, line: Timeline) -> tuple[np.ndarray, Timeline]:
    """A lead coordinate in ticks, and the timeline with its units."""
    values, text = lead.values, units_of(lead.attrs) or ""
    if values.dtype.kind == "m":
        values, text = values / np.timedelta64(1, "s"), "seconds"
    if values.dtype.kind not in "iuf":
        raise ValueError(f"The leads of {stored.path} are not numbers or durations. Save dates as `valid_time`.")
    unit = clock.duration_unit(text) or fallback
    if unit is None or line.calendar == NUMBERS:
        return clock.number_ticks(values), line
    if unit in ("months", "years"):
        ticks = clock.number_ticks(values * (12 if unit == "years" else 1))
        return ticks, replace(line, lead_unit="months", match="month" if line.is_dated else "exact")
    ticks = clock.duration_ticks(values, unit)
    # In the IRI Data Library's files, a lead is the middle of a mean over `pointwidth`.
    daily = unit == "days" and lead.attrs.get("pointwidth") == 1 and (ticks % clock.DAY == clock.DAY // 2).all()
    return ticks, replace(line, lead_unit="seconds", lead_label_unit=unit, match="day" if daily else "exact")


def _completed(line: Timeline) -> Timeline:
    """Work out the third of start, lead and valid time from the other two."""
    start, lead, valid = line.start, line.lead, line.valid
    unit = "seconds" if line.is_dated else None
    if start is not None and valid is not None:
        if line.lead_unit == "months":
            return line
        return replace(line, lead=valid - start, lead_unit=unit)
    if lead is None:
        if start is None:
            return line
        return replace(
            line, lead=np.zeros_like(start), lead_unit=unit, valid=None if line.calendar == LABELS else start
        )
    if line.calendar == LABELS or (line.is_dated and line.lead_unit is None):
        return line if valid is None else replace(line, start=valid, valid=None)

    def shifted(ticks: np.ndarray, sign: int) -> np.ndarray:
        if line.lead_unit != "months":
            return ticks + sign * lead
        return clock.month_start(clock.month_number(ticks, line.calendar) + sign * (lead // clock.TICKS), line.calendar)

    if start is not None:
        return replace(line, valid=shifted(start, 1))
    assert valid is not None
    return replace(line, start=shifted(valid, -1))
