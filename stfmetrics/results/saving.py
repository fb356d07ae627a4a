"""What a saved result holds, and how its metrics are built again."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import stfmetrics
from stfmetrics.core.metric import BaseDailyMetric
from stfmetrics.core.state import Tallies, Tally
from stfmetrics.measure.statistic import COVERAGE, Statistic
from stfmetrics.results.archive import is_storable, read_archive, write_archive
from stfmetrics.results.result import Result, Score


def save_result(result: Result, path: str | os.PathLike[str]) -> None:
    recipes = {**result.unbuilt, **{key: _recipe(metric) for key, metric in result.metrics.items()}}
    content = {
        "written_by": stfmetrics.__version__,
        "single": result.single,
        "preset": result.preset,
        "scores": {key: vars(score) for key, score in result.scores.items()},
        "recipes": recipes,
        "tallies": {name: tally.to_tensors() for name, tally in result.tallies.items()},
    }
    write_archive(content, path)


def load_result(path: str | os.PathLike[str]) -> Result:
    content = read_archive(path)
    try:
        return _result(content)
    except (KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged ({error!r}). Give a whole file that `Result.save` wrote.") from None


def _recipe(metric: BaseDailyMetric) -> dict[str, Any]:
    return {
        "class": _class_name(type(metric)),
        "options": metric.given_options if is_storable(metric.given_options) else None,
        # The first is always the coverage.
        "tallies": list(metric.sweep.keys.values()),
    }


def _class_name(cls: type) -> str:
    # The package without its modules, so that a class may move within it.
    return f"{cls.__module__.partition('.')[0]}:{cls.__qualname__}"


def _result(content: Mapping[str, Any]) -> Result:
    scores = {key: _score(fields) for key, fields in content["scores"].items()}
    metrics, unbuilt = {}, {}
    tallies: Tallies = {}
    for key, score in scores.items():
        recipe = content["recipes"][key]
        saved_names = recipe["tallies"]
        if (metric := _rebuild(recipe, score.settings)) is None:
            unbuilt[key] = recipe
            # `compare` reads the coverage. The other sums are only kept, to be saved again.
            statistics = {name: Statistic() for name in saved_names} | {saved_names[0]: COVERAGE}
        else:
            # With any option that the metric has gained since, so that old and new results merge.
            metrics[key], scores[key] = metric, replace(score, settings=metric.settings)
            statistics = {name: statistic for statistic, name in metric.sweep.keys.items()}
        # Matched by position, since the names are digests that may differ between versions.
        for (name, statistic), saved_name in zip(statistics.items(), saved_names, strict=True):
            if name not in tallies or type(tallies[name].statistic) is Statistic:
                tallies[name] = Tally.from_tensors(statistic, content["tallies"][saved_name])
    return Result(scores, content["single"], content["preset"], metrics, tallies, unbuilt)


def _score(fields: Mapping[str, Any]) -> Score:
    tuples = {
        "replicates": fields["replicates"] and tuple(fields["replicates"]),
        "axes": {name: tuple(labels) for name, labels in fields["axes"].items()},
        "details": {name: tuple(pair) for name, pair in fields["details"].items()},
    }
    return Score(**{**fields, **tuples})


def _rebuild(recipe: Mapping[str, Any], settings: Mapping[str, Any]) -> BaseDailyMetric | None:
    """The metric, if a class that is already imported gives the saved settings. A file never causes an import."""
    classes = [cls for cls in _subclasses(BaseDailyMetric) if _class_name(cls) == recipe["class"]]
    if not classes or recipe["options"] is None:
        return None
    try:
        # The last is the newest, where a notebook has defined a class twice.
        metric = classes[-1](**recipe["options"])
    except (TypeError, ValueError):
        return None
    return metric if all(metric.settings.get(name) == value for name, value in settings.items()) else None


def _subclasses(base: type[BaseDailyMetric]) -> Iterator[type[BaseDailyMetric]]:
    for cls in base.__subclasses__():
        yield cls
        yield from _subclasses(cls)
