"""The timelines of the truth and the forecasts, put on one clock and cut into starts and leads."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from stfmetrics.files import clock
from stfmetrics.files.field import Field
from stfmetrics.files.notes import Notes
from stfmetrics.files.positions import samples_by_position, series_by_position
from stfmetrics.files.timeline import Timeline, join, read_timeline


@dataclass(frozen=True)
class Timing:
    """The command line's options about time."""

    leads: int | None = None
    clip: int | None = None
    context: int | None = None
    lead_unit: str | None = None
    match: clock.Match | None = None


def timelines(fields: Sequence[Field], timing: Timing, notes: Notes) -> list[Timeline]:
    """One for each field, of which the truth is the first."""
    found = [_by_coordinates(field, timing.lead_unit, notes) for field in fields]
    lines = [line for line in found if line is not None]
    if len(lines) < len(fields):
        if len(lines) > 1:
            raise ValueError(
                f"{fields[found.index(None)].location} has no times, and the other files do. Give it coordinates, "
                "or score it in a run of its own, by position."
            )
        alone = len(fields) == 1 and timing.context is None and fields[0].parts[0].table_dims[1] is None
        lines = series_by_position(fields) if timing.clip or alone else samples_by_position(fields, timing.lead_unit)
        notes.facts["Aligned"] = "by position, since not every file has coordinates for its samples"
    for field, line in zip(fields, lines, strict=True):
        if line.is_dated != lines[0].is_dated:
            undated, dated = (fields[0], field) if line.is_dated else (field, fields[0])
            raise ValueError(
                f"The times of {dated.location} are dates, and those of {undated.location} are not. "
                "Give those units such as 'days since 2000-01-01'."
            )
        if line.calendar != lines[0].calendar:
            raise ValueError(
                f"The times of {field.location} ({line.calendar}) and of {fields[0].location} ({lines[0].calendar}) "
                "are in different calendars. Give both one calendar, as with xarray's convert_calendar."
            )
    return _after_context(lines, timing.context)


def _by_coordinates(field: Field, lead_unit: str | None, notes: Notes) -> Timeline | None:
    found = [read_timeline(part.stored, part.axes, lead_unit) for part in field.parts]
    lines = [line for line in found if line is not None]
    if len(lines) < len(found):
        if lines:
            raise ValueError(f"Only some files of {field.location} have times. Narrow the pattern.")
        return None
    line = join(lines, field.first_frames[:-1], str(field.location))
    if untimed := field.first_frames[-1] - len(line.frames):
        notes.facts[f"Frames without a time in {field.location}"] = f"{untimed}, left out"
    return line


def _after_context(lines: list[Timeline], context: int | None) -> list[Timeline]:
    """Count leads from the last of the truth's input frames."""
    truth = lines[0]
    if context is None:
        return lines
    if truth.lead is None or truth.valid is not None:
        raise ValueError("--context is for a truth that holds samples with no times. Leave it out.")
    steps = np.unique(truth.lead)
    if context >= len(steps):
        raise ValueError(f"--context {context} leaves nothing to score: the truth's samples have {len(steps)} frames.")
    return [
        line
        if line.lead is None or (line.numbered_leads and line is not truth)
        else replace(line, lead=line.lead - steps[context - 1])
        for line in lines
    ]


def choose_match(truth: Timeline, forecasts: Sequence[Timeline], given: clock.Match | None) -> clock.Match:
    if not truth.is_dated:
        if given not in (None, "exact"):
            raise ValueError(f"--match {given} needs dates, and the truth has none. Leave it out.")
        return "exact"
    if given is not None:
        return given
    if implied := [line.match for line in forecasts if line.match != "exact"]:
        return implied[0]
    # Months differ in length, so a monthly record's leads are only the same for every start when counted in months.
    monthly = truth.valid is not None and clock.is_monthly(truth.valid)
    on_same_days = all(
        line.valid is not None and clock.is_monthly(line.valid) and np.isin(line.valid, truth.valid).any()  # type: ignore[arg-type]
        for line in forecasts
    )
    return "month" if monthly and on_same_days else "exact"


def _counted(line: Timeline, match: clock.Match) -> tuple[np.ndarray, str | None]:
    """A series' times on a scale with equal steps, and the unit of that scale."""
    assert line.valid is not None
    if match == "month":
        return clock.month_number(line.valid, line.calendar) * clock.TICKS, "months"
    return clock.floored(line.valid, line.calendar, match), "seconds" if line.is_dated else None


def _step(times: np.ndarray) -> int:
    steps, counts = np.unique(np.diff(times), return_counts=True)
    return int(steps[counts.argmax()]) if len(steps) else clock.TICKS


def starts_in_series(truth: Timeline, leads: int, match: clock.Match) -> Timeline:
    """The forecast times that a baseline has: every start from which all the leads fall within the record."""
    assert truth.valid is not None
    times, unit = _counted(truth, match)
    ahead = np.arange(1, leads + 1) * _step(np.unique(times))
    fits = times + ahead[-1] <= times.max()
    if not fits.any():
        raise ValueError(f"--leads {leads} needs at least {leads + 1} times, and the truth has {len(times)}.")
    valid = (times[fits, None] + ahead).ravel()
    if match == "month":
        valid = clock.month_start(valid // clock.TICKS, truth.calendar)
    start, lead = truth.valid[fits].repeat(leads), np.tile(ahead, fits.sum())
    return replace(truth, frames=np.zeros_like(start), start=start, lead=lead, valid=valid, lead_unit=unit)


def clips(lines: Sequence[Timeline], length: int, match: clock.Match, notes: Notes) -> list[Timeline]:
    """The forecasts, cut into samples of consecutive times that the truth, which is first, and all of them have."""
    if any(line.valid is None or len(np.unique(line.valid)) < len(line.valid) for line in lines):
        raise ValueError("--clip cuts plain series, and these files have starts and leads. Leave it out.")
    counted, units = zip(*(_counted(line, match) for line in lines), strict=True)
    shared = reduce(np.intersect1d, counted)
    step = _step(shared)
    runs = np.split(shared, np.flatnonzero(np.diff(shared) != step) + 1)
    kept = np.concatenate([run[: len(run) // length * length] for run in runs])
    if not len(kept):
        raise ValueError(
            f"The files share {len(shared)} times, with no run of {length}. Lower --clip, or set --match day."
        )
    if left_out := len(reduce(np.union1d, counted[1:])) - len(kept):
        notes.warnings.append(f"{left_out} times are left out: a file lacks them, or they fill no clip of {length}.")
    lead = np.tile(np.arange(1, length + 1) * step, len(kept) // length)
    cut = []
    for line, times in zip(lines, counted, strict=True):
        assert line.valid is not None
        order = np.argsort(times)
        picked = order[np.searchsorted(times, kept, sorter=order)]
        cut.append(replace(line, frames=line.frames[picked], valid=line.valid[picked], lead=lead, lead_unit=units[0]))
    assert cut[0].valid is not None
    return [replace(line, start=cut[0].valid[::length].repeat(length)) for line in cut[1:]]
