"""Some frames' forecast and truth in physical units, with the excluded cells found and emptied."""

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from stfmetrics.measure.arrays import Constant, numbers_on
from stfmetrics.measure.events import Event, cutoff, cutoffs
from stfmetrics.measure.gradients import soft_step, without_gradient
from stfmetrics.measure.maps import Selection, added, indicator, product, stored
from stfmetrics.measure.regions import Cells
from stfmetrics.measure.statistic import Field

Scaling = tuple[tuple[float, float], ...]
"""(mean, std) for each channel, or one pair for all."""

#: What the names of the inputs start with that hold another channel, such as the second component of a wind.
PARTNER = "partner "


@dataclass(frozen=True)
class FrameFormat:
    """How the engine hands frames over."""

    cells: Cells
    scaling: Scaling | None
    #: The dtypes in which the inputs were given, and the one to work in.
    given: Mapping[str, torch.dtype]
    dtype: torch.dtype
    #: Use the forms that suit a compiler and an accelerator, and not those that suit eager code on a CPU.
    plain: bool
    #: Both fields, and any further ones, are known to be finite everywhere.
    finite: bool = False
    #: Add up one row at a time, which lets the compiler do so in the loop that makes a map of windows.
    by_row: bool = False
    #: If not 0, frames that are this far apart share a histogram.
    period: int = 0
    #: Sums keep the grid: each cell is a region.
    per_cell: bool = False
    #: How many consecutive frames are the channels of one image.
    channels: int = 1
    #: What depends only on the fixed masks, and so serves all frames.
    kept: dict[Any, Any] = field(default_factory=dict)
    #: The values that statistics compare with, around which a test of compiled code places its own.
    landmarks: set[float] = field(default_factory=set)


class Fields:
    """N single-channel frames. Maps have shape (N, H, W), and each is computed once, on first use."""

    def __init__(self, inputs: Mapping[str, Tensor], form: FrameFormat) -> None:
        self._inputs, self._form = inputs, form
        preds, target = inputs["preds"], inputs["target"]
        self.count, self.height, self.width = target.shape
        self.member_count = preds.shape[1] if preds.ndim == 4 else 1
        self.device, self.dtype = target.device, form.dtype
        self.plain, self.per_cell, self.channels = form.plain, form.per_cell, form.channels
        #: In a loss, the width of the sigmoid that replaces the step of an event.
        self.softness = inputs.get("softness")
        self.given_dtype = form.given["preds"]
        self._emptied: WeakValueDictionary[int, Tensor] = WeakValueDictionary()
        self._shared: dict[Hashable, Any] = {}

    @cached_property
    def preds(self) -> Tensor:
        """The forecast, or the ensemble mean, with 0 on excluded cells."""
        return self.masked(self._unmasked_preds)

    @cached_property
    def target(self) -> Tensor:
        """The truth, with 0 on excluded cells."""
        return self.masked(self.unmasked_target)

    @cached_property
    def error(self) -> Tensor:
        """`preds - target`, with 0 on excluded cells."""
        return self.masked(self._unmasked_error)

    @cached_property
    def partner_error(self) -> Tensor:
        """The `error` of the other channel of a pair. A cell is scored only where both channels are."""
        assert self._partner is not None
        return self.masked(self._partner._unmasked_error)

    def members(self) -> Iterator[Tensor]:
        """Each member in turn, with 0 on excluded cells. The truth stands in for a member that is absent."""
        return map(self.masked, self._unmasked_members(self.unmasked_target))

    @cached_property
    def present_members(self) -> Tensor | int:
        """How many members each frame has: a number, or (N, 1) float64."""
        present = self._inputs.get("member_mask")
        return self.member_count if present is None else present.sum((1, 2), dtype=torch.float64)

    def for_each_cell(self, count: Tensor | int) -> Tensor | int:
        """`present_members`, to use with maps."""
        return count if isinstance(count, int) else count[..., None].to(self.dtype)

    def over_members(self, maps: Iterable[Tensor]) -> Tensor:
        """The sum of a finite map for each member, without those that are absent."""
        present = self._inputs.get("member_mask")
        return added(maps if present is None else map(torch.mul, maps, present.unbind(1)))

    @cached_property
    def unmasked_target(self) -> Tensor:
        """The truth with whatever the excluded cells hold, NaN included."""
        return self._physical(self._inputs["target"])

    @cached_property
    def scored(self) -> Selection | None:
        """The cells that count. None when all do."""
        if self._form.finite:
            return self._allowed
        size = without_gradient(self._unmasked_error).abs_()
        if self._partner is not None:
            size += without_gradient(self._partner._unmasked_error).abs_()
        if self.plain:
            return self.select(size < math.inf if self._allowed is None else (size < math.inf) & self._allowed.chosen)
        finite = torch.lt(size, math.inf, out=size)
        return self.select(finite if self._allowed is None else finite.mul_(self._allowed.ones))

    @cached_property
    def scored_map(self) -> Tensor:
        """1 on scored cells and 0 elsewhere, of shape (N, H, W) or (1, H, W)."""
        if self.scored is None:
            return torch.ones(1, self.height, self.width, dtype=self.dtype, device=self.device)
        return self._noted(self.scored.ones)

    @property
    def broken(self) -> Tensor | None:
        """1 on cells that are excluded only because a value is not finite. None if there are none."""
        if self._form.finite:
            return None
        truth = self.unmasked_target
        truth = truth if self._partner is None else truth.abs() + self._partner.unmasked_target.abs()
        observed = indicator(torch.eq, truth, truth)
        return (observed if self._allowed is None else observed * self._allowed.ones) - self.scored_map

    @cached_property
    def weights(self) -> Tensor | None:
        """The relative weight of each cell, whether scored or not. None when all are equal."""
        fixed, given = self._form.cells.weights, self._optional("weight")
        # A weight of 0 excludes its cell, just as a mask does.
        return product(
            None if fixed is None else self.constant(fixed),
            None if given is None else given + indicator(torch.eq, given, 0),
        )

    def events(self, threshold: float | Event, inclusive: bool = False) -> tuple[Tensor, Tensor]:
        """The forecast's events and the truth's, as 1 and 0."""
        forecast = self.event(self.preds, "preds", threshold, inclusive)
        return forecast, self.event(self.target, "target", threshold, inclusive)

    def event(self, values: Tensor, source: str, threshold: float | Event, inclusive: bool = False) -> Tensor:
        """1 where a masked field passes a threshold. `source` is "preds" or "target", whose dtype settles ties."""
        event = threshold if isinstance(threshold, Event) else Event(threshold, inclusive)
        limit = self.limit(source, event.threshold, event.ties_are_above)
        events = self.passes(event, values, limit)
        if isinstance(limit, float) and self.softness is None:
            beyond_zero = -limit if event.below else limit
            if beyond_zero > 1e-30 or (beyond_zero == 0 and not event.inclusive):
                return self._noted(events)
        return self.masked(events)

    def passes(self, event: Event, values: Tensor, limit: Tensor | float) -> Tensor:
        """1 where a map is on the event's side of a limit, and 0 elsewhere. With `softness` it lies between."""
        if self.softness is None:
            return indicator(event.compare, values, limit)
        # A limit is NaN only on excluded cells, and must not reach their gradient.
        distance = values - (limit.nan_to_num() if isinstance(limit, Tensor) else limit)
        return soft_step(-distance if event.below else distance, self.softness.to(self.dtype)).to(self.dtype)

    def limit(self, source: str, threshold: float | Field, inclusive: bool = False) -> Tensor | float:
        """What to compare a field with, so that a stored value that stands for the threshold is a tie."""
        dtype, scaling = self._form.given[source], self._form.scaling
        if isinstance(threshold, Field):
            if (key := (threshold, inclusive, dtype)) not in self._shared:
                self._shared[key] = self._physical(cutoffs(self._input(threshold.name), inclusive, dtype))
            return self._shared[key]
        self.note_landmarks(threshold)
        return self._by_channel([cutoff(threshold, inclusive, dtype, pair) for pair in scaling or [None]])

    def note_landmarks(self, *values: float) -> None:
        """Say which values matter to a statistic, so that its compiled code is tested on both sides of them."""
        self._form.landmarks.update(values)

    def select(self, chosen: Tensor) -> Selection:
        """The cells that are True, or 1."""
        return Selection(chosen > 0 if self.plain and chosen.is_floating_point() else chosen, self.dtype)

    def masked(self, values: Tensor) -> Tensor:
        """A map with 0 on excluded cells, whatever they held."""
        if self.scored is None or self._emptied.get(id(values)) is values:
            return values
        return self._noted(self.scored.only(values))

    @property
    def _sources(self) -> dict[int, Tensor]:
        return {id(self.preds): self._unmasked_preds, id(self.target): self.unmasked_target}

    def sunk(self, values: Tensor, sign: int = 1) -> Tensor:
        """A map with the excluded cells put below every other value, or with `sign=-1` above."""
        if self.scored is None:
            return values
        # `where` needs no masking first, and the compiler would not see that.
        return self.scored.sunk(self._sources.get(id(values), values) if self.plain else self.masked(values), sign)

    def constant(self, constant: Constant) -> Tensor:
        """An (H, W) setting as a (1, H, W) map."""
        return constant.on(self.device, self.dtype).expand(1, self.height, self.width)

    def field(self, field: Field) -> Tensor:
        """One of the statistic's `fields`, denormalised but not masked: (N, H, W), or (1, H, W)."""
        return self._physical(self._input(field.name)) if field.scaled else self._input(field.name)

    def _input(self, name: str) -> Tensor:
        return self._inputs[name].to(self.dtype).expand(-1, self.height, self.width)

    def _noted(self, emptied: Tensor) -> Tensor:
        """Remember that a map is 0 on excluded cells, which saves masking it again."""
        self._emptied[id(emptied)] = emptied
        return emptied

    @cached_property
    def _partner(self) -> "Fields | None":
        own = {name.removeprefix(PARTNER): x for name, x in self._inputs.items() if name.startswith(PARTNER)}
        shared = {name: x for name, x in self._inputs.items() if name == "member_mask"}
        return Fields(own | shared, self._form) if own else None

    def _unmasked_members(self, stand_in: Tensor) -> Iterator[Tensor]:
        preds, present = self._inputs["preds"], self._inputs.get("member_mask")
        members = map(self._physical, [preds] if preds.ndim == 3 else preds.unbind(1))
        if present is None:
            return members
        return (member.where(there > 0, stand_in) for member, there in zip(members, present.unbind(1), strict=True))

    @cached_property
    def _one_member(self) -> Tensor:
        members = self._unmasked_members(torch.full((), math.nan, dtype=self.dtype, device=self.device))
        return stored(reduce(torch.fmax, members)) if "member_mask" in self._inputs else next(members)

    @cached_property
    def _mean_offset(self) -> Tensor:
        """The ensemble mean less one member. Equal members then give exactly their value, and kelvin is safe."""
        offsets = added(member - self._one_member for member in self._unmasked_members(self._one_member))
        return stored(offsets / self.for_each_cell(self.present_members))

    @cached_property
    def _unmasked_preds(self) -> Tensor:
        return self._one_member if self.member_count == 1 else self._one_member + self._mean_offset

    @property
    def _unmasked_error(self) -> Tensor:
        error = self._one_member - self.unmasked_target
        return error if self.member_count == 1 else error + self._mean_offset

    @property
    def _passed(self) -> Tensor | None:
        """1 where this update's mask and weights leave a cell in."""
        weight = self._optional("weight")
        own = product(self._optional("mask"), None if weight is None else indicator(torch.gt, weight, 0))
        return own if self._partner is None else product(own, self._partner._passed)

    @cached_property
    def _allowed(self) -> Selection | None:
        fixed, given = self._form.cells.allowed, self._passed
        if fixed is None:
            return None if given is None else self.select(given)
        if given is None and not self.plain:
            return self._form.kept.setdefault("allowed", self.select(self.constant(fixed)))
        return self.select(self.constant(fixed) if given is None else self.constant(fixed) * given)

    def _optional(self, name: str) -> Tensor | None:
        return self._input(name) if name in self._inputs else None

    def _physical(self, values: Tensor) -> Tensor:
        values = values if values.dtype == self.dtype else values.to(self.dtype)
        if self._form.scaling is None:
            return values
        mean, std = (self._by_channel(list(part)) for part in zip(*self._form.scaling, strict=True))
        return (values * std).add_(mean)

    def _by_channel(self, values: list[float]) -> Tensor | float:
        if len(values) > 1:
            return numbers_on(tuple(values), self.device)[self._inputs["channel"]].view(-1, 1, 1)
        # As a tensor it is an input of compiled code, which then serves any other value.
        return numbers_on(values[0], self.device, self.dtype) if self.plain else values[0]
