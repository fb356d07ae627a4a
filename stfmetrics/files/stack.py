"""Variables side by side along the channel axis, on one table of starts and leads."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from stfmetrics.files import dates
from stfmetrics.files.location import natural_order
from stfmetrics.files.notes import Notes
from stfmetrics.files.schedule import ABSENT, Schedule
from stfmetrics.files.source import Source

Check = Callable[[np.ndarray, np.ndarray], None]

# Smaller frames cost mostly Python's time, for which threads would only compete.
_THREADED_BYTES = 8 * 2**20


class Stack:
    """One input's variables, as frames of (member, channel, *cells). One that a frame lacks is NaN there.

    Args:
        tables: Each variable's own frames, by start and lead.
    """

    def __init__(self, sources: Sequence[Source], tables: Sequence[np.ndarray]) -> None:
        self.sources, self.members = sources, sources[0].members
        if other := next((one for one in sources if one.members != self.members), None):
            raise ValueError(
                f"In {other.location}, {other.sample.name} has {other.members} members and {sources[0].sample.name} "
                f"has {self.members}. Score them in separate runs, with FILE:A,B."
            )
        parts = np.stack(tables, -1)
        present = (parts != ABSENT).any(-1)
        numbers = pd.DataFrame(parts[present]).groupby(list(range(len(sources)))).ngroup().to_numpy()
        #: The stack's frames, by start and lead.
        self.table = np.full(present.shape, ABSENT)
        self.table[present] = numbers
        #: For each of those, each variable's own.
        self.parts = np.empty((numbers.max() + 1, len(sources)), np.int64)
        self.parts[numbers] = parts[present]
        #: For each variable, called with its own frames and their values as they are read.
        self.checks: Sequence[Check] = ()

    @property
    def frame_bytes(self) -> int:
        return sum(source.frame_bytes for source in self.sources)

    def read(self, frames: np.ndarray) -> np.ndarray:
        """Decoded frames in the order asked for. Never write to them."""
        if len(self.sources) == 1:
            return self._read_variable(0, self.parts[frames, 0])
        ends = np.cumsum([source.channels for source in self.sources])
        dtype = np.result_type(np.float32, *(source.sample.variable.dtype for source in self.sources))
        values = np.empty((len(frames), self.members, ends[-1], *self.sources[0].cell_shape), dtype)

        def fill(position: int, own: np.ndarray, out: np.ndarray) -> None:
            out[own == ABSENT] = np.nan
            if (present := own != ABSENT).any():
                out[slice(None) if present.all() else present] = self._read_variable(position, own[present])

        is_shared = self.frame_bytes > _THREADED_BYTES and all(one.sample.is_thread_safe for one in self.sources)
        with ThreadPoolExecutor(torch.get_num_threads() if is_shared else 1) as pool:
            list(pool.map(fill, range(len(ends)), self.parts[frames].T, np.split(values, ends[:-1], 2)))
        return values

    def _read_variable(self, position: int, frames: np.ndarray) -> np.ndarray:
        values = self.sources[position].read(frames)
        if self.checks:
            self.checks[position](frames, values)
        return values


def on_common_times(schedules: Mapping[str, Schedule], most_leads: int | None, notes: Notes) -> list[Schedule]:
    """Each variable's schedule on the starts and leads of them all, since an accumulation has none at lead 0."""
    (name, first), units = next(iter(schedules.items())), {one.lead_unit for one in schedules.values()}
    if len(units) > 1 and not units <= set(dates.LABEL_UNITS):
        other = next(other for other, one in schedules.items() if one.lead_unit != first.lead_unit)
        raise ValueError(f"The leads of {name} and of {other} are in unlike units. Score them in separate runs.")
    unit = [*(unit for unit in dates.LABEL_UNITS if unit in units)][-1] if len(units) > 1 else first.lead_unit
    own_leads = [
        [lead * (dates.LABEL_UNITS[one.lead_unit or ""] // dates.LABEL_UNITS[unit or ""]) for lead in one.leads]
        if one.lead_unit != unit
        else one.leads
        for one in schedules.values()
    ]
    if all(one.starts == first.starts for one in schedules.values()) and all(x == first.leads for x in own_leads):
        return list(schedules.values())
    starts = sorted({start for one in schedules.values() for start in one.starts}, key=natural_order)
    leads = sorted({lead for own in own_leads for lead in own})[:most_leads]

    def spread(one: Schedule, own: list[float]) -> Schedule:
        def table(frames: np.ndarray) -> np.ndarray:
            return pd.DataFrame(frames, one.starts, own).reindex(starts, columns=leads, fill_value=ABSENT).to_numpy()

        initial = one.initial
        if initial is not None:
            initial = pd.Series(initial, one.starts).reindex(starts, fill_value=ABSENT).to_numpy()
        forecasts = {model: table(frames) for model, frames in one.forecasts.items()}
        return Schedule(starts, leads, unit, table(one.truth), forecasts, initial, one.observed)

    common = list(map(spread, schedules.values(), own_leads))
    scored = np.any([one.truth != ABSENT for one in common], axis=0)
    for name, one in zip(schedules, common, strict=True):
        if (lacking := int((scored & (one.truth == ABSENT)).sum())) == scored.sum():
            raise ValueError(f"{name} has none of the first {most_leads} leads. Raise --leads, or leave it out.")
        if lacking:
            notes.warnings.append(
                f"{name} lacks {lacking:,} frames that other variables have, and is scored on the rest."
            )
    return common


def stack_truth(sources: Sequence[Source], schedules: Sequence[Schedule]) -> tuple[Stack, Schedule]:
    """The truth's stack, and a schedule of its frames that has no forecasts yet."""
    first = schedules[0]
    stack = Stack(sources, [one.truth_with_starts for one in schedules])
    observed = replace(first.observed, table=pd.DataFrame())
    if all(one.observed.has("when") for one in schedules):
        # A frame has the date of its first variable.
        each = [
            one.observed.table.when.reindex(own).to_numpy() for one, own in zip(schedules, stack.parts.T, strict=True)
        ]
        observed = observed.with_columns(
            when=np.array(each)[(stack.parts != ABSENT).argmax(1), np.arange(len(stack.parts))]
        )
    truth, initial = stack.table[:, -len(first.leads) :], None if first.initial is None else stack.table[:, 0]
    return stack, replace(first, truth=truth, forecasts={}, initial=initial, observed=observed)
