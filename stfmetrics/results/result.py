"""Finished scores with their labels and settings. Nothing here communicates between ranks."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from stfmetrics.core.options import Labels
from stfmetrics.core.state import State
from stfmetrics.results.extent import Extent
from stfmetrics.results.intervals import bootstrap_interval

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from xarray import Dataset

    from stfmetrics.core.metric import BaseDailyMetric

#: Along these axes a score is one curve, whose single values rank no model.
CURVE_AXES = ("rank", "probability", "wavelength", "wavenumber", "cost_loss")


@dataclass(frozen=True, eq=False)
class Score:
    """One metric's part of a result."""

    per_lead: Tensor
    overall: Tensor
    #: The bootstrap's replicates of `per_lead` and of `overall`, along a first axis.
    replicates: tuple[Tensor, Tensor] | None
    #: The labels of `per_lead`'s axes, in order. `overall` has the same ones, less "lead".
    axes: Mapping[str, Labels]
    #: Numbers that go with the score, each as (per lead, overall).
    details: Mapping[str, tuple[Tensor, Tensor]]
    #: "{data}" stands for the unit of the data.
    unit: str
    perfect: float | None
    higher_is_better: bool | None
    settings: Mapping[str, Any]
    #: None if nothing was scored.
    extent: Extent | None = field(repr=False)
    #: The unit of the data, or that of each channel where they differ.
    data_units: str | tuple[str | None, ...] | None = None

    @property
    def is_map(self) -> bool:
        return bool(self.settings.get("per_cell"))

    @property
    def is_curve(self) -> bool:
        return any(axis in CURVE_AXES for axis in self.axes)

    def value(self, overall: bool) -> Tensor:
        return self.overall if overall else self.per_lead

    def resampled(self, overall: bool) -> Tensor:
        if self.replicates is None:
            raise ValueError("Intervals need replicates. Build the metric with `bootstrap=1000`, and pass `sample_id`.")
        return self.replicates[overall]

    def blocks(self, overall: bool) -> Tensor:
        """How many equal blocks each value rests on, in a shape that broadcasts to it."""
        axes = {axis: labels for axis, labels in self.axes.items() if axis != "lead" or not overall}
        return torch.tensor(math.nan, device="cpu") if self.extent is None else self.extent.blocks(axes)

    def interval(self, level: float, overall: bool) -> tuple[Tensor, Tensor]:
        low, high = bootstrap_interval(replicates := self.resampled(overall), self.blocks(overall), level)
        if self.perfect is None or not math.isfinite(self.perfect) or self.higher_is_better is None:
            return low, high
        # Widening must not pass a perfect score, where no replicate does.
        if self.higher_is_better:
            return low, high.where((replicates > self.perfect).any(0), high.clamp(max=self.perfect))
        return low.where((replicates < self.perfect).any(0), low.clamp(min=self.perfect)), high


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """Finished scores on the CPU. It comes from `result()`, `stf.score`, `stf.load` or `stf.merge`.

    A suite's result gives dicts by key, and a single metric's gives the values themselves.
    """

    scores: Mapping[str, Score]
    single: bool
    #: The preset's name and protocol, if a preset made the suite.
    preset: Mapping[str, Any]
    #: The formulas and the sums, with which `merge` scores several results as one.
    metrics: Mapping[str, "BaseDailyMetric"] = field(repr=False)
    tallies: State = field(repr=False)
    #: The recipes and sums of the metrics that `load` could not build, so that saving again loses nothing.
    unbuilt: Mapping[str, Any] = field(default_factory=dict, repr=False)
    #: Where the cells of its maps are: for each name, such as "lat", its "dims", "data" and "attrs".
    coords: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, repr=False)

    def unwrap(self, by_key: dict[str, Any]) -> Any:
        """A dict by key for a suite, and its one value for a single metric."""
        return next(iter(by_key.values())) if self.single else by_key

    def _each(self, pick: Callable[[Score], Any]) -> Any:
        return self.unwrap({key: pick(score) for key, score in self.scores.items()})

    @property
    def per_lead(self) -> Any:
        """What `compute()` gives."""
        return self._each(lambda score: score.per_lead.clone())

    @property
    def overall(self) -> Any:
        """What `overall()` gives."""
        return self._each(lambda score: score.overall.clone())

    @property
    def axes(self) -> Any:
        """The labels of each axis of `per_lead`, in order."""
        return self._each(lambda score: dict(score.axes))

    @property
    def details(self) -> Any:
        """The overall numbers that go with a score, such as the AMOs behind PEM."""
        return self._each(lambda score: {name: overall.clone() for name, (_, overall) in score.details.items()})

    @property
    def settings(self) -> dict[str, Any]:
        """The options and conventions behind the scores, as JSON values."""
        by_key = {key: dict(score.settings) for key, score in self.scores.items()}
        return self.unwrap(by_key) if self.single else {**self.preset, "scores": by_key}

    def interval(self, level: float = 0.95, *, overall: bool = False) -> Any:
        """The bootstrap's interval `(low, high)`, for each lead or overall. It is NaN under 5 blocks."""
        return self._each(lambda score: score.interval(level, overall))

    def to_xarray(self, units: str | None = None, *, replicates: bool = False) -> "Dataset":
        """The scores with labelled axes, intervals, details and settings.

        Args:
            units: The unit of the data, for metrics that were built without one.
            replicates: Add the bootstrap's replicates and its counts of blocks, from which paired intervals follow.
        """
        from stfmetrics.report.dataset import to_dataset

        return to_dataset(self, units, replicates).copy(deep=True)

    def with_coords(self, **coords: Any) -> "Result":
        """A copy that knows where the cells of its maps are, so that they are drawn the right way up.

        Args:
            **coords: `y` (H,) and `x` (W,), or `lat` and `lon`, which may also be (H, W). On points each is (P,), and
                `point` names them. An xarray coordinate keeps its unit.
        """
        from stfmetrics.results.coordinates import checked_coords

        return replace(self, coords={**self.coords, **checked_coords(coords, self.scores.values())})

    def plot(self, keys: str | Sequence[str] | None = None, **options: Any) -> "Figure":
        """A matplotlib figure of the scores, or of some `keys`. It takes the options of `stf.plot`, such as `ax`."""
        from stfmetrics.report.showing import plot

        return plot(self, keys, **options)

    def __repr__(self) -> str:
        from stfmetrics.report.overview import result_text

        return result_text(self)

    def _repr_html_(self) -> str | None:
        from stfmetrics.report.overview import result_html

        return result_html(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write everything to one safetensors file, atomically. `stfmetrics.load` reads it."""
        from stfmetrics.results.saving import save_result

        save_result(self, path)


def load(path: str | os.PathLike[str]) -> Result:
    """Read what `Result.save` wrote. It runs no code from the file, and the result still merges and compares."""
    from stfmetrics.results.saving import load_result

    return load_result(path)
