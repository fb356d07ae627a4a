"""Puts the timelines of the truth and the forecasts on one footing: by dates, by periods, or by position."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath

import numpy as np
import pandas as pd

from stfmetrics.files import dates
from stfmetrics.files.notes import Notes
from stfmetrics.files.source import Source
from stfmetrics.files.timeline import NUMBERS, Match, Timeline, Timing

_SHORTEST_MONTH, _LONGEST_MONTH = 27 * dates.DAY, 31 * dates.DAY


def comparable_timelines(sources: Sequence[Source], timing: Timing, notes: Notes) -> tuple[list[Timeline], Match, bool]:
    """One for each source, of which the truth is the first; which times count as one; and if positions stand for them.

    Each dated table gains `when`, the date by which it is grouped. `valid` becomes the day, or the month's number, if
    times are matched by those.
    """
    lines = [_dated_by_names(sources, notes), *(source.timeline for source in sources[1:])]
    if by_position := not all(line.is_timed for line in lines):
        if sum(line.is_timed for line in lines) > 1:
            untimed = next(source for source, line in zip(sources, lines, strict=True) if not line.is_timed)
            raise ValueError(
                f"{untimed.location} has no times, and the other files do. Give it coordinates, or score it in a run "
                "of its own, by position."
            )
        alone = len(sources) == 1 and timing.context is None and len(sources[0].forms[0].axes.along("BT")) < 2
        lines = _series_by_position(sources) if timing.clip or alone else _samples_by_position(sources, timing)
        notes.facts["Aligned"] = "by position, since not every file has coordinates for its samples"
    match = _choose_match(lines, timing.match)
    for source, line in zip(sources, lines, strict=True):
        _require_one_clock(sources[0], lines[0], source, line, match)
        if line.lost_bounds and not line.has("before") and len(sources) > 1:
            notes.warnings.append(
                f"{source.location} holds periods and lacks their bounds, so its frames are paired by their stamps."
            )
    for source, line in zip(sources[1:], lines[1:], strict=True):
        _require_like_periods(sources[0], lines[0], source, line, match)
        if match == "exact" and timing.match is None:
            _require_both_monthly(sources[0], lines[0], source, line)
        if match == "exact" and line.has("before") != lines[0].has("before"):
            _pair_by_stamps([(source, line), (sources[0], lines[0])], timing.match is not None, notes)
    lines = [_coarsened(line, match) if line.is_dated and line.has("valid") else line for line in lines]
    return _after_context(lines, timing.context), match, by_position


def _dated_by_names(sources: Sequence[Source], notes: Notes) -> Timeline:
    """The truth's timeline. Single frames without times take those in their names, where nothing pairs by position."""
    truth = sources[0]
    if truth.timeline.is_timed or truth.shapes.max() > 1 or not all(one.timeline.is_timed for one in sources[1:]):
        return truth.timeline
    named = [dates.date_in_name(PurePath(truth.path_of(n)).name, dates.STANDARD) for n in range(len(truth.forms))]
    times = [one[0] for one in named if one]
    if len(set(times)) < len(named) or len(named) == 1:
        return truth.timeline
    notes.facts["Truth's times"] = "from the files' names"
    return Timeline(pd.DataFrame({"valid": times}), dates.STANDARD)


def _series_by_position(sources: Sequence[Source]) -> list[Timeline]:
    """Plain series. Files of several frames are separate events, so a gap follows each."""
    lines = []
    for source in sources:
        if len(source.forms[0].axes.along("BT")) > 1:
            raise ValueError(f"--clip cuts a plain series, but {source.location} already has samples. Leave it out.")
        frames = np.arange(source.first_frames[-1])
        times = frames + source.owners(frames) * (source.shapes.max() > 1)
        lines.append(Timeline(pd.DataFrame({"valid": times.astype(float)}), NUMBERS))
        if not lines[-1].table.equals(lines[0].table):
            raise _counts_differ(sources[0], source, "frames", len(lines[0].table), len(frames))
    return lines


def _samples_by_position(sources: Sequence[Source], timing: Timing) -> list[Timeline]:
    """Samples numbered through the files. Leads keep their coordinates if every source has them."""
    own = [source.timeline for source in sources]
    labelled = all(line.has("lead") and not line.numbered_leads for line in own)
    lines = []
    for source, line in zip(sources, own, strict=True):
        has_samples = np.array(["B" in form.axes.dims for form in source.forms])
        leads = np.where(has_samples, source.shapes[:, 1], source.shapes[:, 0])
        sample_leads = leads.repeat(np.where(has_samples, source.shapes[:, 0], 1))
        table = pd.DataFrame({"start": np.arange(len(sample_leads), dtype=float).repeat(sample_leads)})
        offset = (timing.lead_offset or 0) * (source is not sources[0])
        table["lead"] = line.table.lead if labelled else table.groupby("start").cumcount() + 1.0 + offset
        table = table.loc[line.table.index]
        lines.append(Timeline(table, unit=line.unit if labelled else None, numbered_leads=not labelled))
        if len(sample_leads) != (expected := lines[0].table.start.max() + 1):
            raise _counts_differ(sources[0], source, "samples", int(expected), len(sample_leads))
    return lines


def _counts_differ(truth: Source, forecast: Source, what: str, expected: int, found: int) -> ValueError:
    return ValueError(
        f"{forecast.location} has {found} {what} and {truth.location} has {expected}. Files without times are paired "
        "by position, so they must match file for file. Check --layout and --truth-layout, or pass --start-from name."
    )


def _after_context(lines: list[Timeline], context: int | None) -> list[Timeline]:
    """Count leads from the last of the truth's input frames."""
    truth = lines[0]
    if context is None:
        return lines
    if not truth.has("lead") or truth.has("valid"):
        raise ValueError("--context is for a truth that holds samples with no times. Leave it out.")
    steps = np.unique(truth.table.lead)
    if context >= len(steps):
        raise ValueError(f"--context {context} leaves nothing to score: the truth's samples have {len(steps)} frames.")
    return [
        line.with_columns(lead=line.table.lead - steps[context - 1])
        if line.has("lead") and line.table.lead.dtype == steps.dtype and (line is truth or not line.numbered_leads)
        else line
        for line in lines
    ]


def _lengths(line: Timeline) -> np.ndarray:
    return (line.table.before + line.table.after).to_numpy()


def _has_months(line: Timeline) -> bool:
    """Whether its periods are calendar months."""
    if not line.has("before", "valid") or not pd.Series(_lengths(line)).between(_SHORTEST_MONTH, _LONGEST_MONTH).all():
        return False
    return bool((dates.date_part(line.table.valid - line.table.before, line.calendar, "day") == 1).all())


def _is_monthly(line: Timeline, at_least: int, with_gaps: bool = False) -> bool:
    """Whether it has one time in a month, on about the same day of each. `with_gaps`, no two need be neighbours."""
    if not line.has("valid") or not line.is_dated:
        return False
    times = line.table.valid.drop_duplicates().sort_values().to_numpy()
    if len(times) < at_least or (np.diff(times) < _SHORTEST_MONTH).any():
        return False
    days = dates.date_part(times, line.calendar, "day")
    return np.ptp(days.clip(max=28)) <= 2 and (with_gaps or np.diff(times).min() <= _LONGEST_MONTH)


def _choose_match(lines: Sequence[Timeline], given: Match | None) -> Match:
    if not all(line.is_dated for line in lines):
        if given not in (None, "exact"):
            raise ValueError(f"--match {given} needs dates, and not every file has them. Leave it out.")
        return "exact"
    if given is not None:
        return given
    if any(map(_has_months, lines)):
        return "month"
    if implied := [line.match for line in lines if line.match != "exact"]:
        return implied[0]
    if len(lines) == 1:
        # Seasons and years differ in length too, so their leads count months.
        return "month" if _is_monthly(lines[0], 2) or _is_monthly(lines[0], 3, with_gaps=True) else "exact"
    are_monthly = _is_monthly(lines[0], 2) and all(_is_monthly(line, 1, with_gaps=True) for line in lines[1:])
    return "month" if are_monthly and not any(line.has("before") for line in lines) else "exact"


def _require_one_clock(truth: Source, theirs: Timeline, source: Source, ours: Timeline, match: Match) -> None:
    if ours.is_dated != theirs.is_dated:
        undated, dated = (truth, source) if ours.is_dated else (source, truth)
        raise ValueError(
            f"The times of {dated.location} are dates, and those of {undated.location} are not. "
            "Give those units such as 'days since 2000-01-01'."
        )
    clocks = [line.unit if line.calendar == NUMBERS else line.calendar for line in (ours, theirs)]
    if match != "month" and (ours.calendar != theirs.calendar or (all(clocks) and clocks[0] != clocks[1])):
        raise ValueError(
            f"The times of {source.location} ({clocks[0] or NUMBERS}) and of {truth.location} ({clocks[1] or NUMBERS}) "
            "are in different calendars or units, and only monthly data pairs across those. Convert one of them."
        )


def span_text(length: np.timedelta64) -> str:
    seconds = int(length // dates.SECOND)
    unit = next(unit for unit, size in dates.LABEL_UNITS.items() if not seconds % size)
    return f"{seconds // dates.LABEL_UNITS[unit]} {unit}".removesuffix("s" * (seconds == dates.LABEL_UNITS[unit]))


def periods_differ(first: object, ours: np.timedelta64, second: object, theirs: np.timedelta64) -> ValueError:
    return ValueError(
        f"{first} has periods of {span_text(ours)}, and {second} of {span_text(theirs)}. Periods of different lengths "
        "do not compare: add up, average or difference them to one length first."
    )


def require_one_length(source: Source, line: Timeline) -> None:
    """Months and years differ a little in length. Amounts since the start of a forecast differ more."""
    if line.has("before") and (lengths := _lengths(line)).max() > 1.2 * lengths.min():
        raise periods_differ(source.location, lengths.min(), "also", lengths.max())


def _spacing(line: Timeline) -> np.timedelta64 | None:
    """The least time between two frames of one forecast, or of a series."""
    table = line.table.sort_values("valid")
    within = table.groupby("start").valid.diff().min() if line.has("start") else pd.NaT
    least = table.valid.drop_duplicates().diff().min() if pd.isna(within) else within
    return None if pd.isna(least) else least.to_numpy()


def _require_like_periods(truth: Source, theirs: Timeline, source: Source, ours: Timeline, match: Match) -> None:
    pairs = [(source, ours), (truth, theirs)]
    bounded = [pair for pair in pairs if pair[1].has("before", "valid")]
    if len(bounded) == 2:
        longest = [_lengths(line).max() for line in (ours, theirs)]
        alike = _has_months(ours) and _has_months(theirs)
        if not alike and not np.isin(_lengths(ours), _lengths(theirs)).any():
            raise periods_differ(source.location, longest[0], truth.location, longest[1])
    elif bounded and ours.has("valid") and theirs.has("valid"):
        (owner, line), (other, bare) = pairs if bounded[0][0] is source and ours.has("before") else pairs[::-1]
        require_one_length(owner, line)
        length, own_step, step = _lengths(line).min(), _spacing(line), _spacing(bare)
        # Running means overlap, and may have a value at every step.
        if step is not None and 1.2 * step < length and (own_step is None or 1.2 * own_step >= length):
            raise periods_differ(owner.location, length, f"{other.location} has frames at steps", step)
        if (bare.match == "month" or _is_monthly(bare, 3)) and not _has_months(line):
            raise periods_differ(owner.location, length, other.location, _LONGEST_MONTH)


def _require_both_monthly(truth: Source, theirs: Timeline, source: Source, ours: Timeline) -> None:
    """A monthly value is a mean, which must not meet the one day or hour that shares its stamp."""
    # A forecast at one lead from monthly starts has monthly times, and no means.
    has_one_lead = ours.has("lead") and ours.table.lead.nunique() == 1
    for monthly, line, other, finer in ((truth, theirs, source, ours), (source, ours, truth, theirs)):
        if line.has("before") or not finer.has("valid") or (line is ours and has_one_lead) or not _is_monthly(line, 3):
            continue
        if (step := _spacing(finer)) is not None and step < _SHORTEST_MONTH:
            raise ValueError(
                f"{monthly.location} is monthly, and {other.location} has frames at steps of {span_text(step)}. "
                "Average those over each month first. If the monthly frames are instants, pass --match exact."
            )


def _pair_by_stamps(pairs: list[tuple[Source, Timeline]], is_chosen: bool, notes: Notes) -> None:
    """One of two sources gives its periods. The other's are taken to lie likewise about its stamps."""
    (owner, line), (other, _) = sorted(pairs, key=lambda pair: not pair[1].has("before"))
    if not line.has("valid"):
        return
    table = line.table
    where = (
        "end"
        if (table.after == 0 * dates.SECOND).all()
        else "middle"
        if (table.before > 0 * dates.SECOND).all()
        else "beginning"
    )
    ends_days = (table.before == dates.DAY).all() and (table.valid == table.valid.dt.floor("D")).all()
    if where == "end" and ends_days and not is_chosen:
        raise ValueError(
            f"{owner.location} stamps each day at its end, and {other.location} gives no bounds. Pass --match day if "
            "its dates name its days, or --match exact if they end them too."
        )
    notes.facts[f"Times of {other.location}"] = f"taken to be at the {where} of {owner.location}'s periods"


def _coarsened(line: Timeline, match: Match) -> Timeline:
    table, when = line.table, line.table.valid
    middle = when + (table.after - table.before) / 2 if line.has("before") else when
    if line.has("before"):
        when = middle.where(_lengths(line) >= dates.DAY, when)
    if match == "exact":
        ends = {"end": table.valid + table.after} if line.has("before") else {}
        return line.with_columns(when=when, **ends)
    if match == "day":
        return line.with_columns(when=when, valid=middle.dt.floor("D"))
    month = dates.month_number(middle, line.calendar)
    if line.has("start") and line.unit != "months":
        lead = month - dates.month_number(table.start, line.calendar)
        if line.has("before"):
            # The first whole month after the start is month 1, as in seasonal archives.
            lead += dates.date_part(table.start, line.calendar, "day") == 1
        line = line.with_columns(lead=lead.astype(float))
    return replace(line.with_columns(when=when, valid=month), unit="months")
