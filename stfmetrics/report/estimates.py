"""One score of several models, as labelled arrays with intervals."""

import itertools
import math
import reprlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from stfmetrics.core import options
from stfmetrics.core.options import Label, Labels
from stfmetrics.report.dataset import variable_name
from stfmetrics.report.labels import label_text
from stfmetrics.results.result import CURVE_AXES

Place = dict[str, Label]


@dataclass(frozen=True, eq=False)
class Estimate:
    key: str
    #: `value`, `low` and `high`, each by model and then by the score's axes, with the coordinate `unit`.
    #: Without a bootstrap the bounds are NaN. Models that were resampled alike also have `replicates` and `blocks`.
    data: xr.Dataset
    #: "higher", "lower" or "".
    better: str
    perfect: float | None
    #: The axes of a map. Any other score has none.
    cells: tuple[str, ...]

    @classmethod
    def of(cls, datasets: Mapping[str, xr.Dataset], key: str, *, overall: bool, paired: bool) -> "Estimate":
        """From each model's `to_xarray()`. Where only some have a label, the others are NaN and not `present`."""
        parts = [_part(dataset, key, overall, paired) for dataset in datasets.values()]
        first = parts[0]["value"]
        if others := {part["value"].dims for part in parts} - {first.dims}:
            raise ValueError(
                f"{key!r} has the axes {first.dims} in one result and {others.pop()} in another. "
                "Build the metrics with the same options."
            )
        stated = [part["unit"] for part in parts if (part["unit"] != "").any()] or [parts[0]["unit"]]
        if len(units := {tuple(one.values.ravel().tolist()) for one in stated}) > 1:
            shown = " and ".join(", ".join(dict.fromkeys(one)) for one in sorted(units))
            raise ValueError(f"The results have {key!r} in different `units`: {shown}. Convert one's data.")
        parts[0] = parts[0].assign_coords(unit=stated[0].variable)
        for dim in first.dims:
            if not all(part.indexes[dim].equals(first.indexes[dim]) for part in parts):
                labels = list(dict.fromkeys(label for part in parts for label in part[dim].values.tolist()))
                parts = [
                    _filled(part, present=True).reindex({dim: labels}, fill_value={"present": False, "unit": ""})
                    for part in parts
                ]
        if any("low" in part for part in parts):
            parts = [_filled(part, low=math.nan, high=math.nan) for part in parts]
        data = xr.concat(parts, "model", data_vars="all", coords="minimal", compat="override", join="override")
        data = _filled(data, low=math.nan, high=math.nan, present=True).assign_coords(model=list(datasets))
        cells = cell_axes(first) if first.attrs.get("per_cell") else ()
        return cls(key, data, first.attrs.get("better", ""), first.attrs.get("perfect"), cells)

    @property
    def models(self) -> list[str]:
        return self.data["model"].values.tolist()

    @cached_property
    def axes(self) -> dict[str, Labels]:
        """The labels of the score's axes, apart from the model and the cells."""
        dims = [str(dim) for dim in self.data["value"].dims[1:] if dim not in self.cells]
        return {dim: tuple(self.data[dim].values.tolist()) for dim in dims}

    @property
    def curve_axis(self) -> str | None:
        return next((axis for axis, labels in self.axes.items() if axis in CURVE_AXES and len(labels) > 1), None)

    @property
    def is_tabular(self) -> bool:
        """Its values are few enough, and mean enough one by one, for the rows of a table."""
        return not self.cells and not self.curve_axis

    @property
    def is_ranked(self) -> bool:
        """One of two values can be called the better."""
        return bool(self.better) or self.perfect is not None

    @property
    def centre(self) -> float | None:
        """The perfect value of a signed score, such as no bias."""
        return None if self.better else self.perfect

    @property
    def unit(self) -> str:
        """The unit, if all the values have the same."""
        units = set(self.data["unit"].values.flat)
        return str(units.pop()) if len(units) == 1 else ""

    def units(self) -> list[str]:
        """The unit at each of `places(axes)`."""
        return self.data["unit"].variable.set_dims({a: len(x) for a, x in self.axes.items()}).values.ravel().tolist()

    def flat(self, name: str) -> np.ndarray:
        """A variable by model and place."""
        return self.data[name].values.reshape(len(self.models), math.prod(map(len, self.axes.values())))

    def pick(self, labels: Mapping[str, Any]) -> "Estimate":
        """One label, or a list of them, along each of those axes that it has. The axes stay."""
        own = {"model": tuple(self.models), **self.axes}
        index = {
            axis: [self._position(axis, own[axis], one) for one in options.one_or_many(given, axis, _unchecked)[0]]
            for axis, given in labels.items()
            if axis in own
        }
        return replace(self, data=self.data.isel(index)) if index else self

    def has(self, axis: str, given: Any) -> bool:
        return all(_find(self.axes[axis], one) is not None for one in options.one_or_many(given, axis, _unchecked)[0])

    def _position(self, axis: str, labels: Labels, wanted: Any) -> int:
        if (position := _find(labels, wanted)) is None:
            shown = reprlib.Repr()
            shown.maxlist = 20
            raise ValueError(f"{self.key!r} has no {axis} {wanted!r}. Choose from {shown.repr(list(labels))}.")
        return position


def _find(labels: Labels, wanted: Any) -> int | None:
    # A label may be given as it is printed.
    for known, one in ((labels, wanted), (tuple(map(label_text, labels)), label_text(wanted))):
        if one in known:
            return known.index(one)
    return None


def _unchecked(label: Any, axis: str) -> Any:
    return tuple(label) if isinstance(label, list) else label


def _part(dataset: xr.Dataset, key: str, overall: bool, paired: bool) -> xr.Dataset:
    name = variable_name(key) + "_overall" * overall
    value = dataset[name]
    variables = {"value": value.variable}
    variables |= {end: dataset.variables[f"{name}_{end}"] for end in ("low", "high") if f"{name}_{end}" in dataset}
    if paired:
        variables["replicates"] = xr.Variable(("replicate", *value.dims), dataset.variables[f"{name}_replicates"].data)
        variables["blocks"] = dataset.variables[f"{name}_blocks"]
    unit = dataset.variables.get(variable_name(f"{key}_units"), value.attrs.get("units", ""))
    coords = {name: one.variable for name, one in value.coords.items() if name in (*value.dims, "lat", "lon", "y", "x")}
    plain = {
        dim: axis for dim in value.dims if dim == f"{variable_name(key)}_{(axis := value[dim].attrs.get('long_name'))}"
    }
    return xr.Dataset(variables, coords | {"unit": unit}).rename(plain)


def _filled(data: xr.Dataset, **defaults: Any) -> xr.Dataset:
    """With one value for each of those variables that it lacks. They take no memory, which counts for maps."""
    like = data["value"]
    missing = {name: (like.dims, np.broadcast_to(x, like.shape)) for name, x in defaults.items() if name not in data}
    return data.assign(missing)


def cell_axes(values: xr.DataArray) -> tuple[str, ...]:
    return ("point",) if values.dims[-1] == "point" else ("y", "x")


def places(axes: Mapping[str, Labels]) -> Iterator[Place]:
    """Every combination of labels, in the order of a flattened array."""
    return (dict(zip(axes, labels, strict=True)) for labels in itertools.product(*axes.values()))
