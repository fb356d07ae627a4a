"""Which frame of each file belongs to each start and lead."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from stfmetrics.files import dates
from stfmetrics.files.location import is_url
from stfmetrics.files.matching import comparable_timelines, periods_differ, require_one_length
from stfmetrics.files.notes import Notes
from stfmetrics.files.source import Source
from stfmetrics.files.timeline import LABELS, Match, Timeline, Timing, lead_unit, rounded

ABSENT = -1
_DATE = r"\d{4}(-\d\d(-\d\d(T\d\d(:\d\d){0,2})?)?)?"


@dataclass(frozen=True, eq=False)
class Schedule:
    """Tables of (start, lead), holding frame numbers."""

    #: Text that is the same for a start in every run, so that `merge` knows it again.
    starts: list[str]
    #: In `lead_unit`.
    leads: list[float]
    lead_unit: str | None
    #: `ABSENT` where the truth or any forecast lacks the frame.
    truth: np.ndarray
    forecasts: Mapping[str, np.ndarray]
    #: The truth's frame at each start, if persistence is scored.
    initial: np.ndarray | None
    observed: Timeline

    @property
    def truth_with_starts(self) -> np.ndarray:
        """`truth`, after a column for the start if persistence needs it."""
        return self.truth if self.initial is None else np.column_stack([self.initial, self.truth])

    def describe_leads(self) -> str:
        return f"{len(self.leads)}, from {self.leads[0]:g} to {self.leads[-1]:g} {self.lead_unit or ''}".rstrip()

    def date_part(self, frames: np.ndarray, name: str) -> np.ndarray | None:
        """The month, day or hour of some of the truth's frames, or None if they have no dates."""
        if not self.observed.has("when"):
            return None
        when = self.observed.table.when.loc[np.where(frames == ABSENT, frames.max(), frames).ravel()]
        return dates.date_part(when, self.observed.calendar, name).reshape(frames.shape)


def make_schedule(
    truth: Source, forecasts: Mapping[str, Source], timing: Timing, persistence: bool, notes: Notes
) -> Schedule:
    sources = list(forecasts.values())
    (observed, *lines), match, by_position = comparable_timelines([truth, *sources], timing, notes)
    is_series = observed.has("valid") and (not observed.has("start") or truth.timeline.table.valid.is_unique)
    by_valid = not observed.has("start") or (is_series and all(line.has("valid") for line in lines))
    _require_unique(truth, observed, by_valid, match)
    if persistence:
        _require_initial_state(observed, lines, timing)
    how = "by valid time" + ("" if match == "exact" else f", to the {match}") if by_valid else "by start and lead"
    by_period = bool(lines) and all(line.has("end") for line in (observed, *lines))
    notes.facts.setdefault("Aligned", "by period" if by_period else how)
    for position, source in enumerate(sources):
        _require_unique(source, lines[position], not lines[position].has("start"), match)
        lines[position] = _with_targets(truth, observed, source, lines[position], by_valid, timing)
    if not lines:
        require_one_length(truth, observed)
        lines = [_own_forecasts(observed, by_valid, timing.leads)]
    elif timing.clip:
        lines = _clips(observed, lines, timing.clip, notes)
    lines = [_named_starts(observed, line, timing.period) for line in lines]

    targets, frames, left_out = _shared(lines, timing.leads, notes)
    if match != "exact":
        ordered = np.sort(targets.to_numpy())
        if ((ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] != ABSENT)).any():
            raise ValueError(f"Several leads fall in one {match}. Average them over each {match} first.")
    kept = (targets != ABSENT).any(axis=1).to_numpy()
    left_out["with no valid time in the truth"] = int((~kept).sum())
    initial = None
    if persistence:
        initial = _initial_frames(observed, lines[0], by_valid, match).loc[targets.index].to_numpy()
        left_out["with no truth at the start, for persistence"] = int((kept & (initial == ABSENT)).sum())
        if not (kept := kept & (initial != ABSENT)).any():
            raise ValueError("The truth has no frame at any start, so persistence is unknown. Leave out --baseline.")
    table, leads = targets.to_numpy()[kept], targets.columns.to_numpy()
    unit = lead_unit(replace(lines[0], table=pd.DataFrame({"lead": leads})))
    labels = leads / (dates.LABEL_UNITS[unit or ""] * dates.SECOND) if leads.dtype.kind == "m" else leads
    schedule = Schedule(
        _row_names(truth, table) if by_position else list(map(str, targets.index[kept])),
        (labels if (labels % 1).any() else labels.astype(int)).tolist(),
        unit,
        table,
        {name: own[kept] for name, own in zip(forecasts, frames, strict=False)},
        None if initial is None else initial[kept],
        observed,
    )
    notes.facts["Leads"] = schedule.describe_leads()
    notes.facts["Starts left out"] = "; ".join(f"{count} {why}" for why, count in left_out.items() if count) or "none"
    if unseen := int((table == ABSENT).all(0).sum()):
        notes.warnings.append(f"{unseen} leads have no truth at any start, so their scores are NaN.")
    return schedule


def _find(table: pd.DataFrame, wanted: pd.DataFrame) -> np.ndarray:
    """The frame in `table` that agrees with each row of `wanted` in all its columns."""
    frames = table[list(wanted)].assign(frame=table.index)
    return wanted.merge(frames, how="left").frame.fillna(ABSENT).to_numpy(np.int64)


def _require_unique(source: Source, line: Timeline, by_valid: bool, match: Match) -> None:
    twice = line.table[line.table.duplicated(["valid"] if by_valid else ["start", "lead"])]
    if len(twice):
        first = line.text(twice[("when" if line.is_dated else "valid") if by_valid else "start"][:1])[0]
        if (
            match != "exact"
            and not source.timeline.table.duplicated([c for c in ("start", "valid") if line.has(c)]).any()
        ):
            what = "times" if by_valid else "leads"
            raise ValueError(
                f"Several {what} fall in one {match} in {source.location}, as at {first}, and times are matched by "
                f"{match}. Average them over each {match} first."
            )
        if line.has("before"):
            require_one_length(source, line)
        what = "time" if by_valid else "start and lead"
        raise ValueError(
            f"{source.location} has duplicate times: more than one frame has the {what} of {first}. Drop the "
            "duplicates, or narrow the pattern. Files that hold one member each need to number it."
        )


def _require_initial_state(truth: Timeline, forecasts: Sequence[Timeline], timing: Timing) -> None:
    if timing.clip or not all(line.has("start") for line in forecasts):
        raise ValueError("Persistence needs forecasts that have a start, and a series has none. Leave out --baseline.")
    if truth.calendar == LABELS and timing.context is None:
        raise ValueError(
            "Persistence repeats the last input frame. Pass --context K, where the first K frames of each sample in "
            "the truth are inputs."
        )


def _with_targets(
    truth: Source, observed: Timeline, source: Source, line: Timeline, by_valid: bool, timing: Timing
) -> Timeline:
    """A forecast's timeline with `target`, the truth's frame for each of its own."""
    if not by_valid and not line.has("lead"):
        raise ValueError(
            f"The truth has starts and leads, and {source.location} has no start. "
            "Check that --truth names the observations, or give the forecast an `init_time`."
        )
    time = next((name for name in ("end", "valid") if line.has(name) and observed.has(name)), "lead")
    if time == "lead" and (by_valid or _lead_kind(line) != _lead_kind(observed)):
        raise ValueError(
            f"The leads of {source.location} have no unit of time, or not the truth's. Pass --lead-unit, as in "
            "--lead-unit days. Leads that have no coordinate count from 1."
        )
    are_counted = time == "lead" and (observed.numbered_leads or line.numbered_leads) and timing.context is None
    if are_counted and (ours := line.table.lead.nunique()) != (theirs := observed.table.lead.nunique()):
        raise ValueError(
            f"{source.location} has {ours} leads and the truth has {theirs} frames in a sample. If the truth starts "
            "with K input frames, pass --context K. Otherwise check --layout and --truth-layout."
        )
    keys = [time] if by_valid else ["start", time]
    if observed.table.duplicated(keys).any():
        require_one_length(truth, observed)
    target = np.full(len(line.table), ABSENT)
    if by_valid or line.table.start.dtype.kind == observed.table.start.dtype.kind:
        target = _find(observed.table, line.table[keys])
    if not (found := target != ABSENT).any():
        raise _nothing_shared(observed, line)
    if line.has("before") and observed.has("before") and line.table.valid.dtype.kind == "M":
        tables = (line.table[found], observed.table.loc[target[found]])
        ours, theirs = ((table.before + table.after).to_numpy() for table in tables)
        if len(unlike := np.flatnonzero(ours != theirs)):
            raise periods_differ(source.location, ours[unlike[0]], truth.location, theirs[unlike[0]])
    return line.with_columns(target=target)


def _lead_kind(line: Timeline) -> tuple[str, bool]:
    return line.table.lead.dtype.kind, line.unit == "months"


def _nothing_shared(truth: Timeline, forecast: Timeline) -> ValueError:
    def span(line: Timeline) -> str:
        times = line.table[next(name for name in ("when", "valid", "start") if line.has(name))]
        return " to ".join(line.text([times.min(), times.max()]))

    said = f"The forecast ({span(forecast)}) and the truth ({span(truth)}) share no"
    if forecast.has("end") and truth.has("end"):
        return ValueError(f"{said} period: their bounds differ. Average or add them up over the same periods first.")
    # Only values for whole days or months may be paired loosely.
    steps = [np.diff(np.unique(line.table.when)) for line in (truth, forecast) if line.has("when")]
    is_coarse = len(steps) == 2 and all((step >= dates.DAY).all() for step in steps)
    fix = " If they stamp the same days or months differently, as with noon and midnight, pass --match day or month."
    return ValueError(f"{said} valid time.{fix * is_coarse}")


def _step(times: Any) -> Any:
    steps, counts = np.unique(rounded(np.diff(times)), return_counts=True)
    return steps[counts.argmax()] if len(steps) else (dates.SECOND if times.dtype.kind == "M" else 1)


def _stamps(truth: Timeline, frames: Any) -> np.ndarray:
    return truth.table["when" if truth.is_dated else "valid"].loc[frames].to_numpy()


def _own_forecasts(truth: Timeline, by_valid: bool, leads: int | None) -> Timeline:
    """The starts and leads of a baseline alone: every start from which all the leads fall within the record."""
    if not by_valid:
        later = truth.table[truth.table.lead.to_numpy().astype(float) > 0]
        return replace(truth, table=later.assign(target=later.index))
    if leads is None:
        raise ValueError("With no forecast to take the leads from, a baseline needs --leads N.")
    times = truth.table.valid.to_numpy()
    ahead = np.arange(1, min(leads, len(times)) + 1) * _step(np.unique(times))
    fits = rounded(times + ahead[-1]) <= times.max()
    if leads >= len(times) and not fits.any():
        raise ValueError(f"--leads {leads} needs at least {leads + 1} times, and the truth has {len(times)}.")
    initial = truth.table.index[fits].repeat(len(ahead))
    valid = (times[fits, None] + ahead).ravel()
    table = pd.DataFrame({"valid": rounded(valid)})
    table = table.assign(target=_find(truth.table, table), initial=initial, start=_stamps(truth, initial))
    if (table.target == ABSENT).all():
        raise ValueError(f"The truth has no two times that are {leads} even steps apart. Lower --leads.")
    return replace(truth, table=table.assign(lead=np.tile(rounded(ahead), fits.sum())), unit=_step_unit(truth))


def _step_unit(truth: Timeline) -> str | None:
    return "months" if truth.table.valid.dtype.kind == "i" else None


def _clips(truth: Timeline, lines: Sequence[Timeline], length: int, notes: Notes) -> list[Timeline]:
    """The forecasts, cut into samples of consecutive times that the truth and all of them have."""
    if not all(line.has("valid") and line.table.valid.is_unique for line in (truth, *lines)):
        raise ValueError("--clip cuts plain series, and these files have starts and leads. Leave it out.")
    shared = np.setdiff1d(reduce(np.intersect1d, [line.table.target for line in lines]), ABSENT)
    times = truth.table.valid.loc[shared].sort_values()
    step = _step(times.to_numpy())
    runs = np.split(times.index.to_numpy(), np.flatnonzero(rounded(np.diff(times)) != step) + 1)
    kept = np.concatenate([run[: len(run) // length * length] for run in runs])
    if not len(kept):
        raise ValueError(f"The files share {len(shared)} times, with no run of {length}. Lower --clip.")
    if left_out := max(len(line.table) for line in lines) - len(kept):
        notes.warnings.append(f"{left_out} times are left out: a file lacks them, or they fill no clip of {length}.")
    leads = np.tile(rounded(np.arange(1, length + 1) * step), len(kept) // length)
    table = pd.DataFrame({"start": _stamps(truth, kept[::length]).repeat(length), "lead": leads, "target": kept})
    unit = _step_unit(truth)
    return [replace(truth, table=table.set_axis(_find(line.table, table[["target"]])), unit=unit) for line in lines]


def _named_starts(truth: Timeline, line: Timeline, period: str | None) -> Timeline:
    """With `name`, the start as text, and only the starts within `period`. A series is a forecast at lead 0."""
    if not line.has("start"):
        table, own = line.table, line.table["when" if line.is_dated else "valid"]
        found = table.target != ABSENT
        names = np.where(found, truth.text(_stamps(truth, table.target.where(found, table.target.max()))), "")
        lead = 0.0 if table.valid.dtype.kind != "M" else 0 * dates.SECOND
        # A time that the truth lacks keeps a name of its own, to be counted among those left out.
        line = line.with_columns(start=own, lead=lead, name=np.where(found, names, np.char.add(line.text(own), " ")))
    else:
        starts = line.table.start.unique()
        line = line.with_columns(name=line.table.start.map(dict(zip(starts, line.text(starts), strict=True))))
    if period is None:
        return line
    first, slash, last = (part.strip().replace(" ", "T") for part in period.partition("/"))
    if not slash or not re.fullmatch(f"({_DATE})?/({_DATE})?", f"{first}/{last}") or not line.is_dated:
        cause = f"must be FIRST/LAST, such as 2020-06/2020-08-15T12, not {period!r}"
        raise ValueError(f"--period {cause if line.is_dated else 'needs starts that are dates. Leave it out'}.")
    names = line.table.name
    table = line.table[(names >= first) & (names.str[: len(last)] <= last)]
    if (table.target == ABSENT).all():
        raise ValueError(f"No start in --period {period} has a truth. They run from {names.min()} to {names.max()}.")
    return replace(line, table=table)


def _shared(
    lines: Sequence[Timeline], most_leads: int | None, notes: Notes
) -> tuple[pd.DataFrame, list[np.ndarray], dict[str, int]]:
    """The truth's and each forecast's frames by start and lead, where all have one, and the starts that only some have.

    Forecasts meet by their start and their frame of the truth, since each may label its leads in its own way.
    """
    tables = [line.table for line in lines]
    everywhere = reduce(pd.Index.intersection, [pd.Index(table.name.unique()) for table in tables])
    first = tables[0][tables[0].name.isin(everywhere)].sort_values("start", kind="stable")
    wanted = first[["name", "target"]]
    frames = [first.index.to_numpy(), *(_find(table[table.target != ABSENT], wanted) for table in tables[1:])]
    complete = np.all([first.target != ABSENT, *(own != ABSENT for own in frames)], axis=0)
    if not complete.any():
        raise ValueError(
            f"The forecasts share no {'lead' if len(everywhere) else 'start'} that has a truth. Each FORECAST is one "
            "model: if the files belong to the same model, give them as one quoted pattern, such as 'fc/*.nc'."
        )
    leads = np.setdiff1d(first.lead, np.setdiff1d(first.lead[first.target != ABSENT], first.lead[complete]))
    if most_leads is not None and most_leads > len(leads):
        raise ValueError(f"--leads is {most_leads}, but the forecasts have {len(leads)} leads. Lower it.")
    if most_leads is None and (dropped := max(table.lead.nunique() for table in tables) - len(leads)):
        notes.warnings.append(f"{dropped} leads are left out, since not every forecast has them.")
    names, leads = pd.Index(first.name.unique()), pd.Index(leads[:most_leads])
    rows, columns = names.get_indexer(first.name), leads.get_indexer(first.lead)
    if not (complete := complete & (columns >= 0)).any():
        raise ValueError(f"The first {most_leads} leads have no truth. Raise --leads.")
    grids = np.full((1 + len(frames), len(names), len(leads)), ABSENT)
    grids[:, rows[complete], columns[complete]] = np.array([first.target, *frames])[:, complete]
    anywhere = pd.concat([table.name for table in tables]).nunique()
    return pd.DataFrame(grids[0], names, leads), list(grids[1:]), {"not in every forecast": anywhere - len(names)}


def _initial_frames(truth: Timeline, line: Timeline, by_valid: bool, match: Match) -> pd.Series:
    """By the start's name: the truth's last frame that is complete at the start."""
    table = line.table.drop_duplicates("name")
    if line.has("initial"):
        return table.initial.set_axis(table.name)
    start = table.start.to_numpy()
    if not by_valid:
        wanted = {"start": start, "lead": truth.table.lead.iloc[0] * 0}
    elif match == "exact":
        wanted = {"end" if line.has("end") and truth.has("end") else "valid": start}
    else:
        times = line.table.start
        own = dates.month_number(times, line.calendar) if match == "month" else times.dt.floor("D").to_numpy()
        # The start's own day or month is still to come if the forecast has a mean of it.
        is_ahead = (line.table.valid == own) & (match == "month" or line.table.lead > 0 * dates.SECOND)
        back = int(is_ahead.any() or line.has("before") or bool(line.first_month)) * (
            1 if match == "month" else dates.DAY
        )
        wanted = {"valid": own[~line.table.name.duplicated()] - back}
    return pd.Series(_find(truth.table, pd.DataFrame(wanted)), table.name)


def _row_names(truth: Source, table: np.ndarray) -> list[str]:
    """Samples without times are known by the truth's folder, file and row."""
    frames = np.where(table == ABSENT, table.max(), table).min(1)
    owners = truth.owners(frames)
    paths = {owner: truth.path_of(owner) for owner in np.unique(owners)}
    paths = {n: path if is_url(path) else str(Path(*Path(path).resolve().parts[-2:])) for n, path in paths.items()}
    rows = (frames - truth.first_frames[owners]) // truth.shapes[owners, 1]
    return [f"{paths[owner]}[{row}]" for owner, row in zip(owners, rows, strict=True)]
