"""From each frame's sums to the state: pooling channels, weighing, and adding by lead, group and bootstrap draw."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from stfmetrics.engine.batch import Batch
from stfmetrics.engine.measuring import Rows
from stfmetrics.engine.packing import Schema, joined, pack, rebased, rebases
from stfmetrics.engine.setup import Setup
from stfmetrics.measure.cell_order import summed
from stfmetrics.measure.maps import stored
from stfmetrics.measure.statistic import COVERAGE, Statistic, Sums


class Account(NamedTuple):
    """The form of one statistic's state."""

    schema: Schema
    shape: tuple[int, ...]  # (replicate, step, group, channel, region, K)
    members: int  # or 0, where the member count does not matter


class Holder(Protocol):
    """Where a statistic's state is kept between updates."""

    sums: Tensor | None
    peaks: Tensor | None
    ledger: "Ledger | None"

    def admit(self, schema: Schema, shape: tuple[int, ...], members: int) -> None: ...

    def move_into(self, account: Account, sums: Tensor, peaks: Tensor | None) -> None: ...

    def count_faults(self, faults: Mapping[str, Tensor]) -> None: ...


@dataclass(eq=False)
class Ledger:
    """The states of several statistics side by side in a few tensors, so that one addition serves them all."""

    accounts: tuple[Account, ...]
    #: The sums for each count of steps, and then any peaks.
    tensors: list[Tensor]
    #: Each statistic's sums and peaks.
    views: list[tuple[Tensor, Tensor | None]]

    @classmethod
    def empty(cls, accounts: tuple[Account, ...], device: torch.device) -> "Ledger":
        tensors, sums = [], dict[int, Tensor]()
        # A tensor made in inference mode could not be added to outside it.
        with torch.inference_mode(False):
            for places in _by_steps(accounts):
                widths = [accounts[place].shape[-1] for place in places]
                *outer, regions, _ = accounts[places[0]].shape
                # Each map is contiguous.
                inner = (sum(widths), regions) if accounts[0].schema.grid else (regions, sum(widths))
                zeros = torch.zeros(*outer, *inner, dtype=torch.float64, device=device)
                tensors.append(zeros.mT if accounts[0].schema.grid else zeros)
                sums |= zip(places, _views(tensors[-1], widths), strict=True)
            counts = [len(account.schema.peaks) for account in accounts]
            peaks = tensors[0].new_full((accounts[0].shape[3], sum(counts)), -math.inf)
            parts = [part if part.numel() else None for part in peaks.split_with_sizes(counts, -1)]
        return cls(accounts, tensors + [peaks] * any(counts), [(sums[n], part) for n, part in enumerate(parts)])

    def of_channels(self, batch: Batch) -> list[Tensor]:
        """The part of the tensors that a batch adds to."""
        if not batch.all_channels:
            return self.tensors
        return [x.narrow(3 if x.ndim > 2 else 0, batch.first_channel, batch.shape.channels) for x in self.tensors]

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy's views might no longer be views, so it starts a ledger of its own.
        return type(None), ()


def _views(book: Tensor, widths: Sequence[int]) -> list[Tensor]:
    """Autograd follows these when the book is added to, as it would not follow those of a split."""
    return [book[..., start:end] for start, end in itertools.pairwise([0, *itertools.accumulate(widths)])]


def _by_steps(accounts: Sequence[Account]) -> list[list[int]]:
    places: dict[int, list[int]] = {}
    for place, account in enumerate(accounts):
        places.setdefault(account.shape[1], []).append(place)
    return list(places.values())


class Adder:
    """Adds the rows of some statistics to a ledger, in plain torch that is traced and compiled like theirs."""

    def __init__(
        self, setup: Setup, statistics: Sequence[Statistic], schemas: Sequence[Schema], batch: Batch, example: Tensor
    ) -> None:
        self._statistics, self._schemas, self._device = statistics, schemas, batch.device
        self._groups = len(setup.groups) if setup.groups else 1
        self._pools = not setup.per_channel and batch.shape.channels > 1
        self.has_formulas = any(one.has_frame_formula for one in statistics)
        self._widths = [sum(schema.widths) for schema in schemas]
        self._peak_counts = [len(schema.peaks) for schema in schemas]
        sample = example[0].expand(1, batch.shape.leads, 1 if self._pools else batch.shape.channels, -1, -1)
        extras, accounts = {name: values[:1] for name, values in batch.extras.items()}, []
        formed = self._per_frame(sample.split_with_sizes(self._widths, -1), extras)
        for statistic, schema in zip(statistics, schemas, strict=True):
            steps, channels = batch.all_leads or batch.shape.leads, batch.all_channels or sample.shape[2]
            if terms := formed.get(statistic):
                schema = Schema.of(terms, 4, schema.peaks)
                steps = batch.all_leads or next(iter(terms.values())).shape[1]
            schema = schema.with_grid(*batch.shape[-2:]) if setup.per_cell else schema
            shape = (1 + setup.bootstrap, steps, self._groups, channels, sample.shape[3], sum(schema.widths))
            accounts.append(Account(schema, shape, batch.shape.members if statistic.uses_members else 0))
        self.accounts = tuple(accounts)
        self._books = _by_steps(accounts)

    def open_ledger(self, holders: Sequence[Holder]) -> Ledger | None:
        """The ledger that these states are in already, if it suits this adder."""
        ledger = holders[0].ledger
        if ledger is None or (ledger.accounts is not self.accounts and ledger.accounts != self.accounts):
            return None
        for holder, (sums, peaks) in zip(holders, ledger.views, strict=True):
            if holder.sums is not sums or holder.peaks is not peaks:
                return None
        return ledger if sums.device == self._device else None

    def new_ledger(self, holders: Sequence[Holder]) -> Ledger:
        ledger = Ledger.empty(self.accounts, self._device)
        for holder, account, views in zip(holders, self.accounts, ledger.views, strict=True):
            holder.move_into(account, *views)
        holders[0].ledger = ledger
        return ledger

    def add(self, rows: Rows, frames: tuple[int, int], extras: Mapping[str, Tensor], tensors: Sequence[Tensor]) -> None:
        """Add rows with this many leads and channels for each sample to a ledger's tensors."""
        sums, *peaks = (values.unflatten(0, (-1, *frames)) for values in rows)
        if (weight := extras.get("sample_weight")) is not None:
            # Selecting, where multiplying would let a dropped frame's NaN through.
            kept = (weight > 0)[..., None]
            sums, peaks = sums.where(kept[..., None], 0), [values.where(kept, -math.inf) for values in peaks]
        if peaks:
            sums = self._raise_peaks(sums, peaks[0], tensors)
        sums = summed(sums, 2, 3, keepdim=True) if self._pools else sums
        as_measured = not self.has_formulas and extras.keys() <= {"slot", "draws"}
        by_book = [sums] if as_measured else self._terms(sums, extras)
        for places, book, terms in zip(self._books, tensors, by_book, strict=False):
            statistic, slots = self._statistics[places[0]], None
            if "slot" in extras and book.shape[1] * self._groups > 1:
                slots = _at_middle(extras["slot"], statistic, terms) - statistic.span // 2 * self._groups
            _accumulate(book, terms, extras.get("draws"), slots)

    def _terms(self, sums: Tensor, extras: Mapping[str, Tensor]) -> list[Tensor]:
        """For each tensor of the ledger, each frame's weighted terms."""
        # Unless the sums are in memory, the compiler works all of them out again for each one that is read.
        parts = list(stored(sums).split_with_sizes(self._widths, -1))
        formed = self._per_frame(parts, extras)
        for place, (statistic, schema) in enumerate(zip(self._statistics, self._schemas, strict=True)):
            terms = formed.get(statistic)
            if statistic == COVERAGE and "is_first_member" in extras:
                terms = COVERAGE.once(Sums(schema.unpack(parts[place])), extras["is_first_member"].view(-1, 1, 1, 1))
            part = pack(terms.values(), 4) if terms else parts[place]
            if "sample_weight" in extras and statistic.weighted:
                part = part * _at_middle(extras["sample_weight"], statistic, part)[..., None, None]
            parts[place] = part
        return [joined([parts[place] for place in places]) for places in self._books]

    def _per_frame(
        self, parts: Sequence[Tensor], extras: Mapping[str, Tensor]
    ) -> dict[Statistic, Mapping[str, Tensor] | None]:
        """The terms of the statistics that form them for each frame. Each comes after its sources."""
        formed: dict[Statistic, Mapping[str, Tensor] | None] = {}

        def unpacked(statistic: Statistic) -> dict[str, Tensor]:
            place = self._statistics.index(statistic)
            return self._schemas[place].unpack(parts[place])

        for statistic in self._statistics:
            if statistic.has_frame_formula:
                series = {name: extras[name][..., None, None] for name in statistic.series if name in extras}
                sources = Sums.together({one: formed.get(one) or unpacked(one) for one in statistic.sources})
                formed[statistic] = statistic.per_frame(Sums(unpacked(statistic) | series, sources))
        return formed

    def _raise_peaks(self, sums: Tensor, peaks: Tensor, tensors: Sequence[Tensor]) -> Tensor:
        """Take in the frames' peaks. Sums that are taken about a peak follow it, those held and those returned."""
        held = tensors[-1]
        highest = torch.maximum(held, peaks.amax((0, 1, 2) if self._pools else (0, 1)))
        if any(map(rebases, self._statistics)):
            parts = list(stored(sums).split_with_sizes(self._widths, -1))
            own, old, new = (x.split_with_sizes(self._peak_counts, -1) for x in (stored(peaks), held, highest))
            for places, book in zip(self._books, tensors, strict=False):
                states = _views(book, [self.accounts[n].shape[-1] for n in places])
                for n, state in zip(places, states, strict=True):
                    if rebases(statistic := self._statistics[n]):
                        kept = self.accounts[n].schema
                        parts[n] = rebased(statistic, kept if kept.grid else self._schemas[n], parts[n], own[n], new[n])
                        before = state.clone() if state.requires_grad else state
                        state.copy_(rebased(statistic, kept, before, old[n], new[n]))
            sums = joined(parts)
        held.copy_(highest)
        return sums


def _at_middle(by_lead: Tensor, statistic: Statistic, terms: Tensor) -> Tensor:
    """A step that spans leads takes the weight and the group of its middle lead."""
    return by_lead.narrow(1, statistic.span // 2, terms.shape[1])


def _accumulate(book: Tensor, terms: Tensor, draws: Tensor | None, slots: Tensor | None) -> None:
    """Add (sample, step, ...) terms into a (replicate, step, group, ...) state."""
    if slots is not None:
        drawn = terms[None] if draws is None else draws.t()[..., None, None, None, None] * terms
        book.flatten(1, 2).index_add_(1, slots.flatten(), drawn.flatten(1, 2))
    elif draws is not None:
        if book.is_contiguous():
            book.flatten(1).addmm_(draws.t(), terms.flatten(1))
        else:
            book.add_((draws.t() @ terms.flatten(1)).view_as(book))
    else:
        book.add_(summed(terms, 0, 3).unsqueeze(1))
