"""Results as xarray datasets."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from torch import Tensor

import stfmetrics
from stfmetrics._extras import require_extra
from stfmetrics.core.options import Labels
from stfmetrics.report.labels import LEVEL, unit_of
from stfmetrics.results.result import Result, Score

with require_extra("cli"):
    import xarray as xr


def to_dataset(result: Result, units: str | None = None, replicates: bool = False) -> xr.Dataset:
    """The dataset of `Result.to_xarray`. It shares the result's memory."""
    labels: dict[str, Labels] = {}
    if leads := [score.axes["lead"] for score in result.scores.values() if "lead" in score.axes]:
        labels["lead"] = max(leads, key=len)
    dims = {
        key: {axis: _dimension(axis, own, variable_name(key), labels) for axis, own in score.axes.items()}
        for key, score in result.scores.items()
    }
    axis_names = {dim: axis for own in dims.values() for axis, dim in own.items() if dim != axis}
    coords: dict[str, Any] = {
        dim: (dim, np.array(own), {"long_name": axis_names[dim]} if dim in axis_names else {})
        for dim, own in labels.items()
    }
    coords |= _places(result, labels)
    variables = {}
    for key, score in result.scores.items():
        if isinstance(unit := unit_of(score, units), tuple):
            coords[variable_name(f"{key}_units")], unit = (dims[key]["channel"], np.array(unit)), ""
        for suffix, overall, values, attrs in _arrays(key, score, unit, replicates):
            name = variable_name(key + suffix)
            if name in variables or name in coords:
                raise ValueError(f"The key {key!r} needs the name {name!r}, which is taken. Give it another key.")
            own_dims = [dim for axis, dim in dims[key].items() if axis != "lead" or not overall]
            variable = xr.Variable(["replicate"] * (values.ndim - len(own_dims)) + own_dims, values.numpy(), attrs)
            if "lead" in own_dims and score.axes["lead"] != labels["lead"]:
                # A score that spans leads has fewer of them, and is NaN at the others.
                own = xr.DataArray(variable, {"lead": np.array(score.axes["lead"])})
                variable = own.reindex(lead=np.array(labels["lead"])).variable
            if "replicate" in variable.dims:
                dim = _dimension("replicate", tuple(range(len(values))), variable_name(key), labels)
                variable = xr.Variable([dim, *own_dims], variable.data)
            variables[name] = variable
    attrs = {"source": f"stfmetrics {stfmetrics.__version__}", "settings": json.dumps(result.settings)}
    return xr.Dataset(variables, coords, attrs)


def by_model(datasets: Mapping[str, xr.Dataset]) -> xr.Dataset:
    """Datasets with the same keys and axes, along a first axis `model`, and without their replicates."""
    parts = []
    for dataset in datasets.values():
        if "model" in dataset.variables:
            raise ValueError("A score or an axis is named 'model', as is the report's own axis. Give it another name.")
        scores = [name for name, variable in dataset.data_vars.items() if "key" in variable.attrs]
        resampling = [f"{name}_{part}" for name in scores for part in ("replicates", "blocks")]
        parts.append(dataset.drop_vars(resampling, errors="ignore"))
    models = xr.DataArray(list(datasets), dims="model", name="model")
    whole = xr.concat(parts, models, data_vars="all", coords="minimal", compat="override", join="override")
    settings = {model: json.loads(dataset.attrs["settings"]) for model, dataset in datasets.items()}
    # netCDF takes no control characters in a name, no space at its end and no sign at its start.
    legal = {name: re.sub(r"^(?=[^\w])|[\0-\x1f\x7f]| $", "_", str(name)) for name in whole.variables}
    whole = whole.rename({name: new for name, new in legal.items() if new != name})
    return whole.assign_attrs(settings=json.dumps(settings))


def variable_name(key: str) -> str:
    # In netCDF a slash parts groups.
    return key.replace("/", "_")


def _dimension(axis: str, own: Labels, key: str, labels: dict[str, Labels]) -> str:
    """The dimension for a score's axis, entered in `labels`: the shared one, or its own if the labels differ."""
    shared = labels.setdefault(axis, own)
    if own == shared or (axis == "lead" and set(own) <= set(shared)):
        return axis
    labels[f"{key}_{axis}"] = own
    return f"{key}_{axis}"


def _places(result: Result, labels: Mapping[str, Labels]) -> dict[str, Any]:
    """The result's coordinates, where they fit its axes."""
    places = {}
    for name, one in result.coords.items():
        values = np.asarray(one["data"])
        if values.shape == tuple(len(labels.get(dim, ())) for dim in one["dims"]):
            # The attribute tells positions from the numbers of rows and columns.
            places[name] = (one["dims"], values, one["attrs"] | ({"axis": name.upper()} if name in ("y", "x") else {}))
    return places


def _arrays(key: str, score: Score, unit: str, replicates: bool) -> Iterator[tuple[str, bool, Tensor, dict[str, Any]]]:
    """A score's variables: the suffix of the name, whether it is overall, the values and the attributes."""
    units = {"units": unit} if unit else {}
    about: dict[str, Any] = {"key": key, "long_name": score.settings["metric"], **units}
    if score.is_map:
        about["per_cell"] = 1
    if score.perfect is not None:
        about["perfect"] = score.perfect
    if score.higher_is_better is not None:
        about["better"] = "higher" if score.higher_is_better else "lower"
    for overall, suffix in ((False, ""), (True, "_overall")):
        yield suffix, overall, score.value(overall), dict(about)
        if score.replicates is not None:
            low, high = score.interval(LEVEL, overall)
            yield f"{suffix}_low", overall, low, {**units, "level": LEVEL}
            yield f"{suffix}_high", overall, high, {**units, "level": LEVEL}
            if replicates:
                yield f"{suffix}_replicates", overall, score.resampled(overall), {}
                yield f"{suffix}_blocks", overall, score.blocks(overall).expand_as(low), {}
        for name, pair in score.details.items():
            yield f"_{name}{suffix}", overall, pair[overall], {}
