"""The statistic protocol: a frozen object whose pure tensor function turns frames into a few sums."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, dataclass_transform

import torch
from torch import Tensor

from stfmetrics.measure.arrays import Constant, as_tensor
from stfmetrics.measure.cell_order import along_last

if TYPE_CHECKING:
    from stfmetrics.measure.frames import Frames


class Shape(NamedTuple):
    """The size of a batch. `members` is 1 for a deterministic forecast."""

    samples: int
    leads: int
    channels: int
    members: int
    height: int
    width: int


class Peak(NamedTuple):
    """One number for each frame, shape (N,), of which the state keeps the maximum in place of the sum."""

    values: Tensor


Measured = Mapping[str, Tensor | Peak]


@dataclass(frozen=True)
class Field:
    """A further array that a statistic reads, laid out like the target and denormalised as it is."""

    #: Unless the array is `fixed`, `update` takes it under this keyword, or as this `entry` of a dict there.
    keyword: str
    entry: str | None = None
    fixed: Constant | None = None
    #: False if it is not in the data's unit.
    scaled: bool = True

    @classmethod
    def of(cls, keyword: str, given: Any, entry: str | None = None, scaled: bool = True) -> Self:
        """From an option of a constructor, which is None where the array comes with each batch."""
        label = cls(keyword, entry).label
        return cls(keyword, entry, None if given is None else Constant(as_tensor(given, label)), scaled)

    @property
    def label(self) -> str:
        return self.keyword if self.entry is None else f"{self.keyword}[{self.entry!r}]"

    @property
    def name(self) -> str:
        """Its name among a batch's inputs."""
        return f"{self.label} {self.fixed}"


class Sums:
    """One statistic's sums and peaks, as attributes.

    The leading axes (replicate, lead, group, channel, region) are the core's, so a formula indexes only
    from the end, where the statistic's own axes are. A peak is a scalar.
    """

    def __init__(self, fields: Mapping[str, Tensor], siblings: Mapping["Statistic", "Sums"] | None = None) -> None:
        self.fields = fields
        self._siblings = {} if siblings is None else siblings

    def __getattr__(self, name: str) -> Tensor:
        try:
            return vars(self)["fields"][name]
        except KeyError:
            raise AttributeError(f"No sum is named {name!r}.") from None

    def of(self, statistic: "Statistic") -> "Sums":
        """The sums of another of the metric's statistics."""
        return self._siblings[statistic]

    @staticmethod
    def together(fields: Mapping["Statistic", Mapping[str, Tensor]]) -> dict["Statistic", Any]:
        """The sums of some statistics, each of which finds the others."""
        siblings: dict[Statistic, Any] = {}
        siblings |= {statistic: statistic.sums_type(named, siblings) for statistic, named in fields.items()}
        return siblings

    def pooled(self) -> Self:
        """These sums and their siblings over all leads, with a lead axis of length 1."""
        siblings = self.together(
            {
                statistic: {name: x.sum(1, keepdim=True) if x.ndim else x for name, x in sums.fields.items()}
                for statistic, sums in self._siblings.items()
            }
        )
        return next(siblings[statistic] for statistic, sums in self._siblings.items() if sums is self)


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Statistic:
    """Subclass it, annotate the settings as in a dataclass, and write `measure`.

    Statistics of one class with equal settings are the same statistic, and a suite computes it once.
    """

    #: The class that presents the sums to a formula.
    sums_type: ClassVar[type[Sums]] = Sums
    #: It reads `Frames.members`, so the member count may not change.
    uses_members: ClassVar[bool] = False
    #: It allows for members that are absent, and needs this many that are present. With 0 it refuses `member_mask`.
    least_members: ClassVar[int] = 0
    #: It reads a cell's neighbours or its position, so it needs a grid and not a list of points.
    needs_grid: ClassVar[bool] = False
    #: It reads earlier leads through `Frames.running_total`, or adds leads up, so an update needs them all.
    reads_history: ClassVar[bool] = False
    #: It needs a lead's channels together: its frames come in whole runs of `Frames.channels`. It runs eagerly.
    reads_channels: ClassVar[bool] = False
    #: All its sums come from `Frames.binned`, so frames of several samples may share them.
    is_histogram: ClassVar[bool] = False
    #: Its sums are multiplied by `sample_weight`.
    weighted: ClassVar[bool] = True
    #: Optional keywords of `update`: (batch, step) arrays, found among the sums that `per_frame` gets.
    series: ClassVar[tuple[str, ...]] = ()

    #: What its sums are found by in other ranks, checkpoints and files. Fix it with `class X(Statistic, name=...)`.
    saved_name: ClassVar[str] = ""
    #: Raise it, with `version=`, when the sums change their meaning.
    saved_version: ClassVar[int] = 1

    def __init_subclass__(cls, name: str | None = None, version: int = 1) -> None:
        cls.saved_name, cls.saved_version = name or cls.__name__, version
        dataclass(frozen=True)(cls)

    @property
    def span(self) -> int:
        """How many consecutive leads make one step of the result: 2 for a velocity."""
        return 1

    @property
    def compilable(self) -> bool:
        """False if `measure` reads values on the host, or has shapes that depend on them."""
        return not (self.reads_history or self.reads_channels)

    @property
    def by_cell(self) -> bool:
        """Whether its sums can be kept for each cell, as a map."""
        return not (self.needs_grid or self.reads_history or self.reads_channels or self.has_frame_formula)

    @property
    def has_frame_formula(self) -> bool:
        return type(self).per_frame is not Statistic.per_frame

    @property
    def degrees(self) -> Mapping[str, int] | None:
        """If it reads only differences of the fields: each sum's power of the data's unit, where that is not 0.

        `denormalize` then scales the sums and not the fields, which is quicker and loses no digits.
        """
        return None

    @property
    def sources(self) -> Sequence["Statistic"]:
        """The statistics whose terms for each frame `per_frame` reads, with `Sums.of`."""
        return ()

    @property
    def fields(self) -> Sequence[Field]:
        """The further arrays that it reads with `Frames.field`."""
        return ()

    def measure(self, frames: "Frames") -> Measured:
        """Named sums of shape (N, region, ...) for N single-channel frames, as `frames.total` gives them."""
        raise NotImplementedError

    def per_frame(self, sums: Sums) -> Mapping[str, Tensor] | None:
        """Optionally, the terms to accumulate in place of `sums`, whose axes are (batch, lead, channel, region, ...).

        Channels are already pooled, unless `per_channel`. A frame with nothing scored must give zeros.
        """
        return None

    def rebase(self, sums: Sums, shifts: Sums) -> Mapping[str, Tensor] | None:
        """For sums taken about a peak: the sums that change when each peak rises by its entry in `shifts`."""
        return None

    def check(self, shape: Shape) -> None:
        """Raise a `ValueError` if a batch of this shape cannot be measured."""


def stacked(names: Sequence[str], rows: Iterable[Iterable[Tensor]]) -> dict[str, Tensor]:
    """Named sums with one more axis, from a row of them for each of its labels."""
    columns = zip(names, zip(*rows, strict=True), strict=True)
    return {name: along_last(torch.stack, column, 1) for name, column in columns}


def ratio(numerator: Tensor, denominator: Tensor) -> Tensor:
    """A quotient that is NaN, never infinite, where it is undefined."""
    return numerator / denominator.masked_fill(denominator == 0, torch.nan)


def require_one_channel(shape: Shape, quantity: str) -> None:
    if shape.channels != 1:
        raise ValueError(
            f"This score takes one channel of {quantity}, but the data has {shape.channels}. "
            "Select that channel, or correct `layout=`."
        )


class Coverage(Statistic, name="coverage", version=2):
    """What every metric keeps: its frames, its scored cells, and how many others had no finite forecast."""

    weighted = False

    @property
    def degrees(self) -> Mapping[str, int]:
        return {}

    def measure(self, frames: "Frames") -> Measured:
        broken = frames.count_of(frames.broken)
        counts = {"broken": broken, "cells": frames.cells}
        return counts if frames.per_cell else {"frames": (broken >= 0).double(), **counts}

    def once(self, sums: Sums, is_first: Tensor) -> Mapping[str, Tensor]:
        """Where each member is scored as a forecast, a sample's frames and cells count only for its first."""
        return {name: values if name == "broken" else values * is_first for name, values in sums.fields.items()}


COVERAGE = Coverage()
