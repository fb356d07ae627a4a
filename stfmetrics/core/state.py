"""What a metric has accumulated: for each statistic, packed float64 sums and a few maxima, all found by name."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from stfmetrics.engine.adding import Account, Ledger
from stfmetrics.engine.packing import Schema, pack, rebased
from stfmetrics.measure.size import AXES, check_size
from stfmetrics.measure.statistic import Statistic


@dataclass(eq=False)
class Tally:
    """Empty until the first batch settles its shape."""

    statistic: Statistic
    schema: Schema = field(default_factory=Schema)
    sums: Tensor | None = None  # AXES, then the packed sums
    peaks: Tensor | None = None  # (channel, peak)
    members: int = 0  # or 0, where the member count does not matter
    faults: dict[str, Tensor] = field(default_factory=dict)
    #: The engine's own. It holds the tensors of which the sums and peaks of this tally and some others are views.
    ledger: Ledger | None = field(default=None, init=False, repr=False)

    def admit(self, schema: Schema, shape: tuple[int, ...], members: int) -> None:
        """Raise unless sums of this shape can be added."""
        if self.sums is None:
            check_size(shape, per_cell=schema.grid is not None)
            return
        if shape == self.sums.shape and members == self.members and schema.grid == self.schema.grid:
            return
        held, span = self.sums.shape, self.statistic.span
        for name, before, now, fix in (
            ("lead", held[1] + span - 1, shape[1] + span - 1, "To score some of the leads, pass `leads=` and `lead=k`"),
            ("channel", held[3], shape[3], "Check `layout=`"),
            ("member", self.members, members, "Use one metric for each ensemble size"),
        ):
            if before != now:
                raise ValueError(f"The {name} count changed from {before} to {now}. {fix}, or call `reset()` first.")
        raise ValueError(
            f"The sums of {type(self.statistic).__name__} depend on the grid, which changed. "
            "Use one metric for each grid, or call `reset()` first."
        )

    def open(self, schema: Schema, shape: tuple[int, ...], members: int, device: torch.device) -> Tensor:
        """The sums on `device` and in the order of `schema`, to add to in place. The first call makes them."""
        if self.sums is not None and schema is not self.schema and schema != self.schema:
            vars(self).update(vars(self.arranged(schema)))
        if self.sums is None:
            self.schema, self.members = schema, members
            # A tensor made in inference mode could not be added to outside it.
            with torch.inference_mode(False):
                self.sums = torch.zeros(shape, dtype=torch.float64, device=device)
            if schema.peaks:
                self.peaks = self.sums.new_full((shape[3], len(schema.peaks)), -math.inf)
        elif self.sums.device != device:
            self.move(device)
        if self.sums.is_inference():
            with torch.inference_mode(False):
                self.sums = self.sums.clone()
        return self.sums

    def move_into(self, account: Account, sums: Tensor, peaks: Tensor | None) -> None:
        """Keep the state in these tensors from now on."""
        held = self.arranged(account.schema)
        for new, old in ((sums, held.sums), (peaks, held.peaks)):
            if new is not None and old is not None:
                new.copy_(old)
        self.schema, self.members, self.sums, self.peaks = account.schema, account.members, sums, peaks
        self.faults = {message: count.to(sums.device) for message, count in self.faults.items()}

    def arranged(self, schema: Schema) -> "Tally":
        """This tally with its sums and peaks in the order of `schema`, which must name the same ones."""
        if self.sums is None or schema == self.schema:
            return self
        if dict(schema.sums) != dict(self.schema.sums) or set(schema.peaks) != set(self.schema.peaks):
            ours, theirs = (", ".join([*dict(one.sums), *one.peaks]) for one in (self.schema, schema))
            raise ValueError(
                f"Two states of {self.statistic.saved_name!r} hold different sums, or sums of different shapes: "
                f"{ours} in one and {theirs} in the other. Raise a statistic's `version` when its sums change."
            )
        sums, peaks = self.schema.unpack(self.sums), self.named_peaks()
        return replace(
            self,
            schema=schema,
            sums=pack((sums[name] for name, _ in schema.sums), len(AXES)),
            peaks=torch.stack([peaks[name] for name in schema.peaks], -1) if peaks else None,
        )

    def named_peaks(self) -> dict[str, Tensor]:
        return {} if self.peaks is None else dict(zip(self.schema.peaks, self.peaks.unbind(-1), strict=True))

    def raise_peaks(self, peaks: Tensor) -> Tensor:
        """Take in further peaks, and return the new ones."""
        assert self.sums is not None and self.peaks is not None
        highest = torch.maximum(self.peaks, peaks)
        if (sums := rebased(self.statistic, self.schema, self.sums, self.peaks, highest)) is not self.sums:
            self.sums.copy_(sums)
        self.peaks = highest
        return highest

    def count_faults(self, faults: Mapping[str, Tensor]) -> None:
        for message, count in faults.items():
            self.faults[message] = self.faults.get(message, 0) + count

    def add(self, other: "Tally") -> None:
        if other.sums is None:
            return
        self.admit(other.schema, other.sums.shape, other.members)
        device = (other.sums if self.sums is None else self.sums).device
        sums = self.open(other.schema if self.sums is None else self.schema, other.sums.shape, other.members, device)
        other = other.arranged(self.schema).on(device)
        assert other.sums is not None
        if other.peaks is None:
            sums.add_(other.sums)
        else:
            sums.add_(rebased(self.statistic, self.schema, other.sums, other.peaks, self.raise_peaks(other.peaks)))
        self.count_faults(other.faults)

    def move(self, device: torch.device) -> None:
        with torch.inference_mode(False):
            vars(self).update(vars(self.on(device)), ledger=None)

    def on(self, device: torch.device, *, copy: bool = False) -> "Tally":
        if self.sums is None or (self.sums.device == device and not copy):
            return self
        peaks = None if self.peaks is None else self.peaks.to(device, copy=copy)
        faults = {message: count.to(device) for message, count in self.faults.items()}
        return Tally(self.statistic, self.schema, self.sums.to(device, copy=copy), peaks, self.members, faults)

    def copy(self) -> "Tally":
        return Tally(self.statistic) if self.sums is None else self.on(self.sums.device, copy=True)

    def to_tensors(self) -> dict[str, Tensor]:
        """The whole tally as named tensors. An empty one has none."""
        if self.sums is None:
            return {}
        kinds = {"sum": self.schema.unpack(self.sums), "peak": self.named_peaks(), "fault": self.faults}
        tensors = {f"{kind}.{name}": values for kind, named in kinds.items() for name, values in named.items()}
        return tensors | ({"members.count": self.sums.new_full((), self.members)} if self.members else {})

    @classmethod
    def from_tensors(cls, statistic: Statistic, tensors: Mapping[str, Tensor]) -> "Tally":
        sums, peaks, members, faults = (under(f"{kind}.", tensors) for kind in ("sum", "peak", "members", "fault"))
        if not sums:
            return cls(statistic)
        return cls(
            statistic,
            Schema.of(sums, len(AXES), tuple(peaks)),
            pack(sums.values(), len(AXES)),
            torch.stack(list(peaks.values()), -1).double() if peaks else None,
            int(members.get("count", 0)),
            faults,
        )


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The tensors whose names start with `prefix`, by the rest of their names."""
    return {name.removeprefix(prefix): values for name, values in tensors.items() if name.startswith(prefix)}


Tallies = Mapping[str, Tally]
"""Tallies by the key of `core.keys`."""


class State(dict[str, Tally]):
    """All that a metric or a suite has accumulated. It knows nothing of torchmetrics."""

    @property
    def device(self) -> torch.device | None:
        """None while it is empty."""
        return next((tally.sums.device for tally in self.values() if tally.sums is not None), None)

    def fresh(self) -> "State":
        return State({key: Tally(tally.statistic) for key, tally in self.items()})

    def copy(self) -> "State":
        return State({key: tally.copy() for key, tally in self.items()})

    def on(self, device: torch.device) -> "State":
        return State({key: tally.on(device) for key, tally in self.items()})

    def add(self, others: Tallies) -> None:
        """Add to each tally the one of its key in `others`: to all of them or, on an error, to none."""
        for key, tally in self.items():
            if (other := others.get(key)) is None:
                raise different_settings(tally.statistic)
            if other.sums is not None and tally.sums is not None:
                tally.admit(other.schema, other.sums.shape, other.members)
                other.arranged(tally.schema)
        for key, tally in self.items():
            tally.add(others[key])

    def become(self, others: Tallies) -> None:
        """Take the content of `others` in place, since the members of a suite share their tallies."""
        for key, tally in self.items():
            vars(tally).update(vars(others[key].copy()))

    def to_tensors(self) -> dict[str, Tensor]:
        return {f"{key}.{name}": values for key, tally in self.items() for name, values in tally.to_tensors().items()}


def different_settings(statistic: Statistic) -> ValueError:
    return ValueError(
        f"The state lacks the sums of {statistic.saved_name!r} that this metric needs, so it comes from a metric with "
        "different settings. Build both alike."
    )
