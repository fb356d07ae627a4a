"""The start, the lead, the valid time and the period of every frame of a variable, as a table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from stfmetrics.files import dates
from stfmetrics.files.axes import Axes
from stfmetrics.files.starts import StartClues, StartFrom, choose_starts
from stfmetrics.files.stored import Stored
from stfmetrics.files.units import units_of

Match = Literal["exact", "day", "month"]
NUMBERS, LABELS = "plain numbers", "sample labels"


@dataclass(frozen=True)
class Timing:
    """The user's options about time."""

    leads: int | None = None
    clip: int | None = None
    context: int | None = None
    lead_unit: str | None = None
    lead_offset: float | None = None
    match: Match | None = None
    start_from: StartFrom | None = None
    period: str | None = None


@dataclass(frozen=True, eq=False, slots=True)
class Timeline:
    #: Some of these columns, with a value for each frame: `start`, `lead` and `valid`; and `before` and `after`, by
    #: which its period reaches either way from its valid time. In a joined timeline the index numbers the frames.
    table: Any
    #: A CF calendar, or `NUMBERS` or `LABELS` where the times are not dates.
    calendar: str = LABELS
    #: The unit in which the file gives its leads, or its times if they are plain numbers.
    unit: str | None = None
    #: Which times count as one, where the file implies it.
    match: Match = "exact"
    #: The leads only count the file's frames.
    numbered_leads: bool = False
    #: The lead of the start's own month, which is 1 in seasonal archives.
    first_month: int = 0
    #: The file speaks of periods, and does not give them.
    lost_bounds: bool = False
    clues: StartClues | None = None

    @property
    def is_dated(self) -> bool:
        return self.calendar not in (NUMBERS, LABELS)

    @property
    def is_timed(self) -> bool:
        return self.has("start") or self.has("valid")

    def has(self, *columns: str) -> bool:
        return all(column in self.table for column in columns)

    def with_columns(self, **columns: Any) -> "Timeline":
        return replace(self, table=self.table.assign(**columns))

    def text(self, times: Any) -> np.ndarray:
        if self.is_dated:
            return dates.date_text(times, self.calendar)
        return np.array([time if isinstance(time, str) else f"{time:.15g}" for time in times])


def read_timeline(stored: Stored, axes: Axes, timing: Timing, is_forecast: bool) -> Timeline:
    """One file's, with a dict of arrays as its table. It has no times if they do not tell its samples apart."""
    sizes = {dim: stored.sizes[dim] for dim in axes.along("BT")}
    names = {role: axes.coordinates[role] for role in ("start", "valid", "lead") if role in axes.coordinates}
    if not {"start", "valid"} & set(names) and "sample" in axes.coordinates:
        names["sample"] = axes.coordinates["sample"]
    given = {role: stored.neighbours[name] for role, name in names.items()}
    covered = {dim for variable in given.values() for dim in variable.dims}
    if stray := [dim for dim in covered if dim not in sizes and stored.sizes[str(dim)] > 1]:
        raise ValueError(f"The times of {stored.path} vary along {stray[0]!r}. Save one time for each whole frame.")
    is_timed = all(dim in covered or sizes[dim] == 1 for dim in axes.along("B"))
    is_forecast &= is_timed and "start" not in given and not {"valid", "lead"} <= set(given)
    has_start = "start" in given and dates.holds_dates(given["start"])
    is_undated = "valid" in given and not dates.holds_dates(given["valid"]) and given["valid"].dtype.kind in "iufm"
    if is_undated and (not is_timed or has_start or (is_forecast and timing.start_from == "name")):
        # A `time` that only counts, beside a start or within samples, is the lead.
        given.setdefault("lead", given.pop("valid"))
        names.setdefault("lead", names.pop("valid"))

    def spread(role: str, values: np.ndarray) -> np.ndarray:
        own = [dim for dim in given[role].dims if dim in sizes]
        ordered = values.reshape([sizes[str(dim)] for dim in own]).transpose([own.index(d) for d in sizes if d in own])
        shape = [size if dim in own else 1 for dim, size in sizes.items()]
        return np.broadcast_to(ordered.reshape(shape), list(sizes.values())).ravel()

    line, table = Timeline({}), dict[str, np.ndarray]()
    for role in ("sample", "start", "valid"):
        if role in given and is_timed:
            values, line = _instants(stored, names[role], given[role], role, line)
            table[role.replace("sample", "start")] = spread(role, values)
    if is_forecast and (timing.start_from == "name" or (line.is_dated and not timing.clip)):
        line = line if line.is_dated else replace(line, calendar=dates.STANDARD)
        line = replace(line, clues=StartClues.of(stored, given.get("valid"), line.calendar))
    if "T" in axes.dims and axes.dims["T"] not in covered:
        given["lead"] = xr.Variable(axes.dims["T"], np.arange(1, sizes[axes.dims["T"]] + 1))
        line = replace(line, numbered_leads=True)
    if "lead" in given and (is_timed or set(given["lead"].dims) <= set(axes.along("T"))):
        values, line = _leads(stored, names.get("lead", ""), given["lead"], timing.lead_unit, line)
        table["lead"] = spread("lead", values)
    # A lone axis of starts with no leads is a series, as an analysis is.
    stamps = [role for role in ("valid", "lead", "start") if role in table and role in names]
    for role in stamps[: len(stamps) - ("start" in stamps[1:])] if line.is_dated else ():
        reach, line = _period(stored, given[role], line)
        if reach is not None:
            table |= {"before": spread(role, reach[0]), "after": spread(role, reach[1])}
            break
    return replace(line, table=table)


def _instants(stored: Stored, name: str, variable: xr.Variable, role: str, line: Timeline) -> tuple[Any, Timeline]:
    values = stored.unpacked(variable)
    if not dates.holds_dates(variable):
        if values.dtype.kind == "m":
            return values / dates.SECOND, replace(line, calendar=NUMBERS, unit="seconds")
        if values.dtype.kind in "iuf":
            unit = dates.duration_unit(units_of(variable.attrs))
            return _exact(values), replace(line, calendar=LABELS if role == "sample" else NUMBERS, unit=unit)
        if role == "sample":
            return values.astype(str), line
    try:
        found, calendar = dates.decode_dates(values, variable.attrs)
    except (ValueError, OverflowError, TypeError, LookupError) as error:
        if values.dtype.kind not in "iuf":
            raise ValueError(
                f"The times of {stored.path} are text, and not all dates such as 2020-01-31T12:00. Save them as dates."
            ) from None
        raise ValueError(
            f"Cannot decode {name!r} in {stored.path}, whose units are {variable.attrs.get('units')!r}. Dates need "
            "units such as 'days since 2000-01-01', and a CF calendar."
        ) from error
    if line.is_dated and line.calendar != calendar:
        raise ValueError(f"The starts and the valid times of {stored.path} are in different calendars.")
    by_month = role == "valid" and dates.counts_months(variable.attrs)
    return found, replace(line, calendar=calendar, match="month" if by_month else line.match)


def _exact(values: np.ndarray) -> np.ndarray:
    """Through text, so that a float32 0.1 means 0.1."""
    return (values.astype(str) if values.dtype == np.float32 else values).astype(float).round(6)


def _leads(stored: Stored, name: str, lead: xr.Variable, fallback: str | None, line: Timeline) -> tuple[Any, Timeline]:
    values, unit = stored.unpacked(lead), dates.duration_unit(units_of(lead.attrs))
    if values.dtype.kind == "m":
        values, unit = values / dates.SECOND, "seconds"
    if values.dtype.kind not in "iuf" or dates.holds_dates(lead):
        raise ValueError(f"The leads of {stored.path} are not numbers or durations. Save dates as `valid_time`.")
    if name.lower() == "forecastmonth":
        unit, line = "months", replace(line, first_month=1)
    unit, width = unit or fallback, lead.attrs.get("pointwidth")
    if unit is None or line.calendar == NUMBERS:
        return _exact(values), line
    # In the IRI Data Library's files, a lead is the middle of a mean over `pointwidth`.
    if width not in (None, 0, 1) and unit in ("days", "months"):
        raise ValueError(f"{stored.path} holds means over {width:g} {unit}. Give its leads `bounds`, in days.")
    if unit in dates.MONTHS:
        match: Match = "month" if line.is_dated else "exact"
        return _exact(values * dates.MONTHS[unit]), replace(line, unit="months", match=match)
    daily = unit == "days" and width == 1 and (values % 1 == 0.5).all()
    label = unit if unit in dates.LABEL_UNITS and lead.dtype.kind != "m" else None
    return dates.durations(values, unit), replace(line, unit=label, match="day" if daily else line.match)


def _period(stored: Stored, stamp: xr.Variable, line: Timeline) -> tuple[Any, Timeline]:
    """How far each period reaches before and after its stamp, which is a date or a lead."""
    attrs, name = stored.variable.attrs, (stamp.encoding | stamp.attrs).get("bounds")
    is_date, unit = dates.holds_dates(stamp), dates.duration_unit(units_of(stamp.attrs))
    if "time: point" in str(attrs.get("cell_methods")):
        return None, line

    def decoded(variable: xr.Variable) -> np.ndarray:
        values = stored.unpacked(variable)
        if is_date:
            found, calendar = dates.decode_dates(values, stamp.attrs | variable.attrs)
            if calendar != line.calendar:
                raise ValueError(f"its calendar is {calendar}")
            return found
        own = dates.duration_unit(units_of(variable.attrs)) or unit or ""
        return values.astype("m8[s]") if values.dtype.kind == "m" else dates.durations(values, own)

    if name not in stored.others:
        if attrs.get("GRIB_dataType") == "fcmean" and is_date and "step" in stored.neighbours:
            # A seasonal GRIB file, as cfgrib gives it: a step ends the month that it averages, or is only padding.
            ends = decoded(stamp)
            if (is_whole := ends == (months := ends.astype("M8[M]"))).any(-1 if ends.ndim else None).all():
                return (np.where(is_whole, ends - (months - 1), np.timedelta64("NaT")), ends - ends), line
        is_lost = name is not None or attrs.get("GRIB_stepType", "instant") != "instant"
        return None, replace(line, lost_bounds=line.lost_bounds or is_lost)
    bounds = stored.others[name]
    if bounds.size != 2 * stamp.size or not set(stamp.dims) <= set(bounds.dims):
        raise ValueError(f"{name!r} in {stored.path} must hold the two ends of each period.")
    bounds = bounds.transpose(*stamp.dims, ...) if bounds.dims[:-1] != stamp.dims else bounds
    if not is_date and bounds.dtype.kind != "m" and unit not in dates.SECONDS:
        if unit != "months" or (np.ptp(stored.unpacked(bounds), axis=-1) != 1).any():
            raise ValueError(f"The bounds of the leads in {stored.path} must be single months, or in a unit of time.")
        return None, line
    try:
        stamps, ends = decoded(stamp), np.sort(decoded(bounds).reshape(*stamp.shape, 2))
    except (ValueError, OverflowError, TypeError, LookupError) as error:
        raise ValueError(
            f"Cannot decode {name!r} in {stored.path}: it needs the units and calendar of its times."
        ) from error
    # Some files end a day at 23:59:59.
    short = (ends[..., 1] - ends[..., 0]).astype(np.int64) % 60 == 59
    return (stamps - ends[..., 0], ends[..., 1] + short * dates.SECOND - stamps), line


def join(lines: Sequence[Timeline], counts: np.ndarray, subject: str, timing: Timing, is_forecast: bool) -> Timeline:
    """The timeline of several files, with `counts` frames each, completed, and without frames that have no time."""
    kinds = {(one.calendar, *((name, x.dtype.kind) for name, x in one.table.items())) for one in lines}
    if len(kinds) > 1:
        raise ValueError(f"The files of {subject} differ in their calendars or time axes. Narrow the pattern.")
    columns = {name: np.concatenate([one.table[name] for one in lines]) for name in lines[0].table}
    table = pd.DataFrame(columns | {"file": np.arange(len(lines)).repeat(counts)}).dropna()
    if "before" in table:
        # An accumulation over no time at all, as at step 0, is no frame.
        lasts = (table.before + table.after).to_numpy() > 0 * dates.SECOND
        table = table[lasts] if lasts.any() else table.drop(columns=["before", "after"])
    if table.empty:
        raise ValueError(f"Every time in {subject} is missing.")
    line = replace(lines[0], table=table, unit=lines[0].unit if len({one.unit for one in lines}) == 1 else None)
    if line.clues and (starts := choose_starts(table, [one.clues for one in lines], timing.start_from, subject)):
        line = line.with_columns(start=np.array(starts)[table.file])
        if "valid" in table and (table.valid < line.table.start).any():
            raise ValueError(f"{subject} would have valid times before its start. Check --start-from.")
    line = _completed(line)
    return _shifted(line, timing.lead_offset, subject) if is_forecast and timing.lead_offset else line


def _completed(line: Timeline) -> Timeline:
    """Work out the third of start, lead and valid time from the other two."""
    table = line.table
    if line.has("start", "valid"):
        return line if line.unit == "months" else line.with_columns(lead=rounded(table.valid - table.start))
    if not line.has("lead"):
        if not line.has("start"):
            return line
        zero = 0 * dates.SECOND if line.is_dated else 0.0
        return line.with_columns(lead=zero, **({} if line.calendar == LABELS else {"valid": table.start}))
    if line.calendar == LABELS or (line.is_dated and table.lead.dtype.kind != "m" and line.unit is None):
        return replace(line, table=table.rename(columns={"valid": "start"}))
    if line.has("start"):
        return line.with_columns(valid=_after(line, table.start, table.lead))
    return line.with_columns(start=_after(line, table.valid, table.lead, -1))


def rounded(values: Any) -> Any:
    """Times that are plain numbers compare to six decimals."""
    return values.round(6) if values.dtype.kind == "f" else values


def _after(line: Timeline, times: Any, leads: Any, sign: int = 1) -> Any:
    if line.unit != "months" or not line.is_dated:
        return rounded(times + sign * leads)
    months = dates.month_number(times, line.calendar) + sign * (np.floor(leads.to_numpy()) - line.first_month)
    if line.first_month and sign > 0:
        # Month 1 is the first whole month.
        months += dates.date_part(times, line.calendar, "day") > 1
    return dates.month_start(months, line.calendar)


def lead_unit(line: Timeline) -> str | None:
    """The unit in which leads are shown: the file's, or else the largest that they all are whole numbers of."""
    if line.table.lead.dtype.kind != "m":
        return "months" if line.unit == "months" and line.calendar != NUMBERS else None
    seconds = line.table.lead.to_numpy() // dates.SECOND
    return line.unit or next(unit for unit, size in dates.LABEL_UNITS.items() if not (seconds % size).any())


def _shifted(line: Timeline, offset: float, subject: str) -> Timeline:
    if not line.has("lead"):
        raise ValueError(f"--lead-offset shifts leads, and {subject} has none. Leave it out, or pass --start-from.")
    table, unit = line.table, lead_unit(line)
    step = dates.durations(offset, unit or "") if table.lead.dtype.kind == "m" else offset
    line = replace(line.with_columns(lead=table.lead + step), unit=unit)
    return line.with_columns(valid=_after(line, table.start, line.table.lead)) if line.has("valid") else line
