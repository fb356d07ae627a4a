"""Results as xarray datasets."""

import json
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


def to_dataset(result: Result, units: str | None = None) -> xr.Dataset:
    coords: dict[str, Labels] = {}
    if leads := [score.axes["lead"] for score in result.scores.values() if "lead" in score.axes]:
        coords["lead"] = max(leads, key=len)
    dims = {
        key: [_dimension(axis, labels, _variable_name(key), coords) for axis, labels in score.axes.items()]
        for key, score in result.scores.items()
    }
    variables = {}
    for key, score in result.scores.items():
        for suffix, overall, values, attrs in _arrays(score, units):
            name = _variable_name(key + suffix)
            if name in variables or name in coords:
                raise ValueError(f"The key {key!r} needs the name {name!r}, which is taken. Give it another key.")
            own_dims, array = dims[key], values.numpy().copy()
            if "lead" in score.axes and overall:
                own_dims = own_dims[1:]
            elif "lead" in score.axes:
                array = _on_leads(array, score.axes["lead"], coords[own_dims[0]])
            variables[name] = (own_dims, array, attrs)
    attrs = {"source": f"stfmetrics {stfmetrics.__version__}", "settings": json.dumps(result.settings)}
    return xr.Dataset(variables, {name: np.array(labels) for name, labels in coords.items()}, attrs)


def by_model(results: Mapping[str, Result], units: str | None, lead_unit: str | None) -> xr.Dataset:
    """Results with the same keys and axes, along a first axis `model`."""
    parts = [to_dataset(result, units) for result in results.values()]
    if "model" in parts[0].variables:
        raise ValueError("A score or an axis is named 'model', as is the report's own axis. Give it another name.")
    joined = xr.concat(parts, xr.DataArray(list(results), dims="model", name="model"), data_vars="all", join="exact")
    joined.attrs["settings"] = json.dumps({model: result.settings for model, result in results.items()})
    if lead_unit and "lead" in joined.coords:
        joined["lead"].attrs["units"] = lead_unit
    return joined


def _variable_name(key: str) -> str:
    # In netCDF a slash parts groups.
    return key.replace("/", "_")


def _dimension(axis: str, labels: Labels, key: str, coords: dict[str, Labels]) -> str:
    """The dimension for a score's axis, entered in `coords`: the shared one, or its own if the labels differ."""
    shared = coords.setdefault(axis, labels)
    if labels == shared or (axis == "lead" and set(labels) <= set(shared)):
        return axis
    coords[f"{key}_{axis}"] = labels
    return f"{key}_{axis}"


def _on_leads(values: np.ndarray, leads: Labels, all_leads: Labels) -> np.ndarray:
    """A score that spans leads has fewer of them, and is NaN at the others."""
    spread = np.full((len(all_leads), *values.shape[1:]), np.nan)
    spread[[all_leads.index(lead) for lead in leads]] = values
    return spread


def _arrays(score: Score, units: str | None) -> Iterator[tuple[str, bool, Tensor, dict[str, Any]]]:
    """A score's variables: the suffix of the name, whether it is overall, the values and the attributes."""
    unit = {"units": text} if (text := unit_of(score, units)) else {}
    about: dict[str, Any] = {"long_name": score.settings["metric"], **unit}
    if score.perfect is not None:
        about["perfect"] = score.perfect
    if score.higher_is_better is not None:
        about["better"] = "higher" if score.higher_is_better else "lower"
    for overall, suffix in ((False, ""), (True, "_overall")):
        yield suffix, overall, score.value(overall), dict(about)
        if score.replicates is not None:
            low, high = score.interval(LEVEL, overall)
            yield f"{suffix}_low", overall, low, {**unit, "level": LEVEL}
            yield f"{suffix}_high", overall, high, {**unit, "level": LEVEL}
        for name, pair in score.details.items():
            yield f"_{name}{suffix}", overall, pair[overall], {}
