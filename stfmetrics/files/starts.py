"""The starts of forecast files that give only their valid times: from the epoch of those, or from the file's name."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from stfmetrics.files import dates
from stfmetrics.files.stored import Stored

StartFrom = Literal["units", "name", "none"]
_NEVER = np.datetime64("NaT", "s")
# No forecast's first frame comes later than this after its start.
_LATEST_FIRST_LEAD = 32 * dates.DAY


@dataclass(frozen=True, slots=True)
class StartClues:
    path: str
    epoch: np.datetime64
    in_seconds: bool
    #: It is laid out as pysteps or Anemoi write a forecast.
    is_known_kind: bool
    #: The date in its name, and the time that the name's last field spans.
    named: np.datetime64
    named_span: np.timedelta64

    @classmethod
    def of(cls, stored: Stored, valid: xr.Variable | None, calendar: str) -> "StartClues":
        attrs = {} if valid is None else valid.encoding | valid.attrs
        step, since, date = str(attrs.get("units")).partition(" since ")
        epoch = _NEVER
        if since:
            epoch = dates.decode_dates(np.zeros(1), {"units": f"days since {date}", "calendar": calendar})[0][0]
        in_seconds = dates.duration_unit(step) == "seconds"
        is_known_kind = attrs.get("long_name") == "forecast time" or (in_seconds and "values" in stored.sizes)
        named = dates.date_in_name(PurePath(stored.path).name, calendar) or (_NEVER, dates.SECOND)
        return cls(stored.path, epoch, in_seconds, is_known_kind, *named)


def choose_starts(table: pd.DataFrame, clues: Sequence[Any], given: StartFrom | None, subject: str) -> list[Any]:
    """The start of each file, or nothing for a plain series."""
    if (source := given or _evident_source(table, clues, subject)) == "none":
        return []
    starts = [one.epoch if source == "units" else one.named for one in clues]
    if unknown := [one.path for one, start in zip(clues, starts, strict=True) if np.isnat(start)]:
        needed = "times with units such as 'hours since DATE'" if source == "units" else "one date, as in 202406011200"
        raise ValueError(f"--start-from {source} needs {needed}, and {unknown[0]} does not have that.")
    return starts


def _evident_source(table: pd.DataFrame, clues: Sequence[StartClues], subject: str) -> StartFrom:
    files = table.groupby("file").valid.agg(["min", "max", "size"])
    epoch, named, span = (
        np.array([getattr(clues[file], name) for file in files.index]) for name in ("epoch", "named", "named_span")
    )
    first, zero = files["min"].to_numpy(), 0 * dates.SECOND
    # With one frame in each file there is no step, and every comparison with it is false.
    step = table.sort_values("valid").groupby("file").valid.diff().min().to_numpy()
    # The files of an ensemble's members have the same times.
    windows = files.drop_duplicates().sort_values("min")
    between = windows["min"].to_numpy()[1:] - windows["max"].to_numpy()[:-1]
    overlap, apart = (between <= zero).any(), len(between) and (between > 1.5 * step).all()

    wait = first - epoch
    is_near = ((wait >= zero) & (wait <= _LATEST_FIRST_LEAD)).all()
    is_later, own_epochs = is_near and (wait > zero).all(), len(np.unique(epoch)) == len(windows) > 1
    in_seconds = all(one.in_seconds for one in clues)
    one_step_on = is_later and (wait == step).all() and "before" not in table
    if is_near and all(one.is_known_kind for one in clues) and (own_epochs or len(windows) == 1):
        return "units"
    if is_near and own_epochs and (overlap or apart) and (is_later or in_seconds):
        return "units"
    if one_step_on and in_seconds and len(windows) == 1:
        return "units"
    is_named = ((first - named >= span) & (first - named <= _LATEST_FIRST_LEAD)).all()
    # xarray counts from the first time too, and in seconds only where it must.
    from_zero = is_near and in_seconds and (wait == zero).all() and step >= 60 * dates.SECOND
    if overlap or apart or one_step_on or from_zero or is_named or (is_later and own_epochs):
        choices = ["units, if it is the date in the units of its times"] * bool(is_near)
        choices += ["name, if it is the date in each file's name"] * (not np.isnat(named).any())
        choices += ["none, if this is one plain series"] * (not overlap)
        fix = f"Pass --start-from {'; or --start-from '.join(choices)}." if choices else "Give each an `init_time`."
        cause = "has duplicate times, as forecasts from several starts do" if overlap else "looks like a forecast"
        raise ValueError(f"{subject} {cause}, and does not say when it starts. {fix}")
    return "none"
