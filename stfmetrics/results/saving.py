"""What a saved result holds, and how its metrics are built again."""

import os
from collections.abc import Mapping
from typing import Any

import stfmetrics
from stfmetrics.core import format_1
from stfmetrics.core.metric import BaseDailyMetric
from stfmetrics.core.migration import FORMER_DEFAULTS, Saved, subclasses
from stfmetrics.core.state import State, under
from stfmetrics.results.archive import damaged, is_storable, read_archive, write_archive
from stfmetrics.results.building import extent_of
from stfmetrics.results.extent import Extent
from stfmetrics.results.result import Result, Score


def save_result(result: Result, path: str | os.PathLike[str]) -> None:
    recipes = {key: _recipe(metric) for key, metric in result.metrics.items()}
    tallies = {key: tally.to_tensors() for key, tally in result.tallies.items()}
    for key, recipe in result.unbuilt.items():
        recipes[key], tallies = {**recipe, "tallies": list(recipe["tallies"])}, recipe["tallies"] | tallies
    content = {
        "written_by": stfmetrics.__version__,
        "single": result.single,
        "preset": result.preset,
        "coords": result.coords,
        # The extent follows from the tallies.
        "scores": {
            key: {n: x for n, x in vars(score).items() if n != "extent"} for key, score in result.scores.items()
        },
        "recipes": recipes,
        "tallies": tallies,
    }
    write_archive(content, path)


def load_result(path: str | os.PathLike[str]) -> Result:
    content = read_archive(path)
    try:
        return _result(content)
    except (LookupError, TypeError, AttributeError) as error:
        raise damaged(path, repr(error)) from None


def _recipe(metric: BaseDailyMetric) -> dict[str, Any]:
    return {
        "class": _class_name(type(metric)),
        "options": metric.given_options if is_storable(metric.given_options) else None,
        "tallies": list(metric.statistic_set.keys.values()),
    }


def _class_name(cls: type) -> str:
    # The package without its modules, so that a class may move within it.
    return f"{cls.__module__.partition('.')[0]}:{cls.__qualname__}"


def _result(content: Mapping[str, Any]) -> Result:
    scores, metrics, state, unbuilt = {}, {}, State(), {}
    for key, fields in content["scores"].items():
        recipe = content["recipes"][key]
        axes = {name: tuple(labels) for name, labels in fields["axes"].items()}
        fields = fields | {
            "replicates": fields["replicates"] and tuple(fields["replicates"]),
            "axes": axes,
            "data_units": tuple(units) if isinstance(units := fields.get("data_units"), list) else units,
            "details": {name: tuple(pair) for name, pair in fields["details"].items()},
        }
        if built := _rebuild(recipe, fields["settings"], content["tallies"]):
            metrics[key], found = built
            state |= found
            # With any option that the metric has gained since, so that old and new results merge.
            scores[key] = Score(**fields | {"settings": metrics[key].settings}, extent=extent_of(*built))
        else:
            unbuilt[key] = recipe | {"tallies": {name: content["tallies"][name] for name in recipe["tallies"]}}
            # The settings have the regions in the order of the sums.
            order = [fields["settings"]["regions"].index(name) for name in axes.get("region", ())]
            scores[key] = Score(**fields, extent=_extent_of_unbuilt(unbuilt[key]["tallies"], order))
    return Result(scores, content["single"], content["preset"], metrics, state, unbuilt, content.get("coords", {}))


def _extent_of_unbuilt(saved: Saved, region_order: list[int]) -> Extent | None:
    sums = {}
    for key, tensors in saved.items():
        name = key.rpartition("_")[0]
        old_name = format_1.SAVED_NAMES.get(name)
        sums[old_name or name] = under("sum.", format_1.without_numbers(tensors) if old_name else tensors)
    return Extent.of(coverage, sums, region_order) if (coverage := sums.pop("coverage")) else None


def _rebuild(
    recipe: Mapping[str, Any], settings: Mapping[str, Any], saved: Saved
) -> tuple[BaseDailyMetric, State] | None:
    """The metric and its state, if a class that is already imported has them. A file never causes an import."""
    classes = [cls for cls in subclasses(BaseDailyMetric) if _class_name(cls) == recipe["class"]]
    if not classes or recipe["options"] is None:
        return None
    for options in (recipe["options"], FORMER_DEFAULTS | recipe["options"]):
        try:
            # The last is the newest, where a notebook has defined a class twice.
            metric = classes[-1](**options)
            state = metric.find_in(saved)
        except (TypeError, ValueError, LookupError, ImportError):
            continue
        # That the sums were found vouches for the rest.
        own = settings.keys() & metric.settings.keys() - {"statistics", *metric.setup.describe()}
        if all(metric.settings[name] == settings[name] for name in own):
            return metric, state
    return None
