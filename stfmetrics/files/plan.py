"""Which frame of each file belongs to each start and lead."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import pandas as pd

from stfmetrics.files import clock
from stfmetrics.files.field import Field
from stfmetrics.files.notes import Notes
from stfmetrics.files.timeline import LABELS, Timeline
from stfmetrics.files.timing import Timing, choose_match, clips, starts_in_series, timelines

ABSENT = -1


@dataclass(frozen=True, eq=False)
class Plan:
    """Tables of (start, lead), holding frame numbers."""

    #: The clock of the starts and the leads.
    line: Timeline
    starts: np.ndarray
    leads: np.ndarray
    #: `ABSENT` where the truth or any forecast lacks the frame.
    truth: np.ndarray
    forecasts: Mapping[str, np.ndarray]
    #: The truth's frame at each start, if persistence is scored.
    initial: np.ndarray | None
    #: The valid times, if they are dates.
    valid: np.ndarray | None

    @property
    def lead_unit(self) -> str | None:
        if self.line.lead_unit != "seconds":
            return self.line.lead_unit
        if self.line.lead_label_unit in clock.DURATIONS:
            return self.line.lead_label_unit
        return next(unit for unit, ticks in clock.DURATIONS.items() if not (self.leads % ticks).any())

    @property
    def lead_labels(self) -> list[float]:
        labels = self.leads / clock.DURATIONS.get(self.lead_unit or "", clock.TICKS)
        return (labels if (labels % 1).any() else labels.astype(int)).tolist()


class _Frames:
    """Finds a timeline's frames by their valid time, or by their start and lead."""

    def __init__(self, field: Field, line: Timeline, match: clock.Match, by_valid: bool) -> None:
        self.line, self.match, self.by_valid = line, match, by_valid
        self.index = self._keys(line.start, line.lead, line.valid)
        if self.index.has_duplicates:
            times = line.valid if by_valid else line.start
            assert times is not None
            first = line.text(times[self.index.duplicated()][:1])[0]
            what = "time" if by_valid else "start and lead"
            within = "" if match == "exact" or not by_valid else f", when times are matched by {match} (--match)"
            raise ValueError(
                f"{field.location} has duplicate times: more than one frame has the {what} of {first}{within}. "
                "Drop the duplicates, or narrow the pattern. Forecasts from several starts each need an `init_time`."
            )

    def _keys(self, start: np.ndarray | None, lead: np.ndarray | None, valid: np.ndarray | None) -> pd.Index:
        if not self.by_valid:
            return pd.MultiIndex.from_arrays([np.ravel(one) for one in np.broadcast_arrays(start, lead)])  # type: ignore[arg-type]
        assert valid is not None
        return pd.Index(clock.floored(valid.ravel(), self.line.calendar, self.match))

    def places(self, starts: np.ndarray, leads: np.ndarray, valid: np.ndarray | None = None) -> np.ndarray:
        """Positions in the timeline, as a table, with `ABSENT` where it has none."""
        return self.index.get_indexer(self._keys(starts[:, None], leads, valid)).reshape(len(starts), len(leads))

    def find(self, starts: np.ndarray, leads: np.ndarray, valid: np.ndarray | None = None) -> np.ndarray:
        places = self.places(starts, leads, valid)
        return np.where(places == ABSENT, ABSENT, self.line.frames[places])


def make_plan(truth: Field, forecasts: Mapping[str, Field], timing: Timing, persistence: bool, notes: Notes) -> Plan:
    observed, *lines = timelines([truth, *forecasts.values()], timing, notes)
    match = choose_match(observed, lines, timing.match)
    if match == "month":
        observed, *lines = (line.by_month() for line in (observed, *lines))
    is_series = observed.valid is not None and (
        observed.start is None or len(np.unique(observed.valid)) == len(observed.valid)
    )
    by_valid = observed.start is None or (is_series and all(line.valid is not None for line in lines))
    in_truth = _Frames(truth, observed, match, by_valid)
    for field, line in zip(forecasts.values(), lines, strict=True):
        _Frames(field, line, match, by_valid=line.start is None)
        _require_comparable(field, line, observed, by_valid, timing)
    if persistence:
        _require_initial_state(observed, lines, timing)
    notes.facts.setdefault(
        "Aligned",
        "by start and lead" if not by_valid else "by valid time" + ("" if match == "exact" else f", to the {match}"),
    )
    lines = _as_forecasts(observed, lines, timing, match, by_valid, notes)
    fields = list(forecasts.values()) or [truth]
    in_forecasts = [_Frames(field, line, match, False) for field, line in zip(fields, lines, strict=True)]
    starts, leads, unshared = _shared(lines, timing.leads, notes)

    tables = [frames.find(starts, leads) for frames in in_forecasts]
    complete = np.all([table != ABSENT for table in tables], axis=0)
    valid = None if lines[0].valid is None else lines[0].valid[in_forecasts[0].places(starts, leads)]
    targets = np.where(complete, in_truth.find(starts, leads, valid), ABSENT)
    if by_valid and valid is not None and match != "exact":
        _require_one_lead_each(targets, match)
    kept = (targets != ABSENT).any(1)
    if not kept.any():
        raise _nothing_shared(observed, lines[0])
    initial = None
    reasons = {"not in every forecast": unshared}
    reasons["with no valid time in the truth"] = int((~kept).sum())
    if persistence:
        initial = in_truth.find(starts, np.zeros(1, np.int64), starts)[:, 0]
        reasons["with no truth at the start, for persistence"] = int((kept & (initial == ABSENT)).sum())
        kept &= initial != ABSENT
        if not kept.any():
            raise ValueError("The truth has no frame at any start, so persistence is unknown. Leave out --baseline.")
    plan = Plan(
        lines[0],
        starts[kept],
        leads,
        targets[kept],
        {name: table[kept] for name, table in zip(forecasts, tables, strict=False)},
        None if initial is None else initial[kept],
        valid[kept] if valid is not None and observed.is_dated else None,
    )
    _describe(plan, reasons, notes)
    return plan


def _require_comparable(field: Field, line: Timeline, truth: Timeline, by_valid: bool, timing: Timing) -> None:
    if line.lead is None and not by_valid:
        raise ValueError(
            f"The truth has starts and leads, and {field.location} has no start. "
            "Check that --truth names the observations, or give the forecast an `init_time`."
        )
    if line.valid is None if by_valid else line.lead_unit != truth.lead_unit:
        raise ValueError(
            f"The leads of {field.location} have no unit of time, or not the truth's. Pass --lead-unit, as in "
            "--lead-unit days. Leads that have no coordinate count from 1."
        )
    if not by_valid and truth.lead is not None and line.lead is not None:
        ours, theirs = len(np.unique(line.lead)), len(np.unique(truth.lead))
        if (truth.numbered_leads or line.numbered_leads) and ours != theirs and timing.context is None:
            raise ValueError(
                f"{field.location} has {ours} leads and the truth has {theirs} frames in a sample. If the truth starts "
                "with K input frames, pass --context K. Otherwise check --layout and --truth-layout."
            )


def _require_initial_state(truth: Timeline, forecasts: Sequence[Timeline], timing: Timing) -> None:
    if timing.clip or any(line.start is None for line in forecasts):
        raise ValueError("Persistence needs forecasts that have a start, and a series has none. Leave out --baseline.")
    if truth.calendar == LABELS and timing.context is None:
        raise ValueError(
            "Persistence repeats the last input frame. Pass --context K, where the first K frames of each sample in "
            "the truth are inputs."
        )


def _as_forecasts(
    truth: Timeline, lines: list[Timeline], timing: Timing, match: clock.Match, by_valid: bool, notes: Notes
) -> list[Timeline]:
    """Timelines that all have starts and leads. With no forecast, it is the one that the baselines follow."""
    if lines and timing.clip:
        return clips([truth, *lines], timing.clip, match, notes)
    if lines:
        unit = ("months" if match == "month" else "seconds") if truth.is_dated else None
        return [
            replace(line, start=clock.floored(line.valid, line.calendar, match), lead=0 * line.valid, lead_unit=unit)
            if line.start is None and line.valid is not None
            else line
            for line in lines
        ]
    if by_valid:
        if timing.leads is None:
            raise ValueError("With no forecast to take the leads from, a baseline needs --leads N.")
        return [starts_in_series(truth, timing.leads, match)]
    assert truth.start is not None
    assert truth.lead is not None
    later = truth.lead > 0
    valid = None if truth.valid is None else truth.valid[later]
    return [replace(truth, frames=truth.frames[later], start=truth.start[later], lead=truth.lead[later], valid=valid)]


def _shared(lines: Sequence[Timeline], most_leads: int | None, notes: Notes) -> tuple[np.ndarray, np.ndarray, int]:
    """The starts and the leads that every forecast has, and how many starts only some have."""
    if len({line.lead_unit for line in lines}) > 1:
        raise ValueError("The forecasts count their leads in different ways. Pass --match month, or --lead-unit.")
    own_starts, own_leads = ([np.unique(getattr(line, name)) for line in lines] for name in ("start", "lead"))
    starts, leads = reduce(np.intersect1d, own_starts), reduce(np.intersect1d, own_leads)
    if not len(starts) or not len(leads):
        raise ValueError(
            f"The forecasts share no {'lead' if len(starts) else 'start'}. Each FORECAST is one model: if the files "
            "belong to the same model, give them as one quoted pattern, such as 'fc/*.nc'."
        )
    if most_leads is not None and most_leads > len(leads):
        raise ValueError(f"--leads is {most_leads}, but the forecasts have {len(leads)} leads. Lower it.")
    if most_leads is None and (dropped := len(reduce(np.union1d, own_leads)) - len(leads)):
        notes.warnings.append(f"{dropped} leads are left out, since not every forecast has them.")
    return starts, leads[:most_leads], len(reduce(np.union1d, own_starts)) - len(starts)


def _require_one_lead_each(targets: np.ndarray, match: clock.Match) -> None:
    ordered = np.sort(targets)
    if ((ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] != ABSENT)).any():
        raise ValueError(f"Several leads fall in one {match}. Average them first, or pass --match exact.")


def _nothing_shared(truth: Timeline, forecast: Timeline) -> ValueError:
    def span(line: Timeline) -> str:
        times = line.start if line.valid is None else line.valid
        assert times is not None
        return " to ".join(line.text(np.array([times.min(), times.max()])))

    return ValueError(
        f"The forecast ({span(forecast)}) and the truth ({span(truth)}) share no valid time. If they stamp the same "
        "periods differently, as with noon and midnight, pass --match day or --match month."
    )


def _describe(plan: Plan, left_out: Mapping[str, int], notes: Notes) -> None:
    labels = plan.lead_labels
    notes.facts["Leads"] = f"{len(labels)}, from {labels[0]:g} to {labels[-1]:g} {plan.lead_unit or ''}".rstrip()
    reasons = [f"{count} {reason}" for reason, count in left_out.items() if count]
    notes.facts["Starts left out"] = "; ".join(reasons) or "none"
    if unseen := int((plan.truth == ABSENT).all(0).sum()):
        notes.warnings.append(f"{unseen} leads have no truth at any start, so their scores are NaN.")
