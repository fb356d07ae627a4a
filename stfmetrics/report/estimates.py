"""Scores, and paired differences of scores, as labelled arrays with intervals."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from stfmetrics.core.options import Label, Labels
from stfmetrics.report.labels import LEVEL
from stfmetrics.results.combine import comparable, compare
from stfmetrics.results.result import Result, Score

Place = dict[str, Label]


@dataclass(frozen=True)
class Estimate:
    axes: Mapping[str, Labels]
    #: The value and its low and high bounds, along a first axis. Without a bootstrap the bounds are NaN.
    values: np.ndarray

    @classmethod
    def of(cls, score: Score, overall: bool, *values: Tensor) -> "Estimate":
        axes = {axis: labels for axis, labels in score.axes.items() if axis != "lead" or not overall}
        arrays = np.full((3, *values[0].shape), np.nan)
        arrays[: len(values)] = [part.numpy() for part in values]
        return cls(axes, arrays)

    def at(self, place: Place) -> np.ndarray:
        """The values at some labels. The axes that `place` does not name stay."""
        index = (labels.index(place[axis]) if axis in place else slice(None) for axis, labels in self.axes.items())
        return self.values[:, *index]


Estimates = dict[str, dict[str, Estimate]]
"""By key, then by model."""


def places(axes: Mapping[str, Labels]) -> Iterator[Place]:
    """Every combination of labels, in the order of a flattened array."""
    return (dict(zip(axes, labels, strict=True)) for labels in itertools.product(*axes.values()))


def side_by_side(results: Mapping[str, Result]) -> dict[str, Result]:
    """A user's results, checked, and with only the scores that compare."""
    if not isinstance(results, Mapping) or not results:
        raise ValueError('`results` must be a dict of model name to result, such as {"model": suite.result()}.')
    for model, result in results.items():
        if not isinstance(model, str) or not isinstance(result, Result):
            raise ValueError(f"`results[{model!r}]` must be a Result under a name that is text. Call `result()`.")
    return comparable(results)


def common_scores(results: Mapping[str, Result]) -> Mapping[str, Score]:
    """The first model's scores, whose keys and axes all results share once they are `side_by_side`."""
    return next(iter(results.values())).scores


def estimates(results: Mapping[str, Result], *, overall: bool) -> Estimates:
    def estimate(score: Score) -> Estimate:
        bounds = () if score.replicates is None else score.interval(LEVEL, overall)
        return Estimate.of(score, overall, score.value(overall), *bounds)

    return {
        key: {model: estimate(result.scores[key]) for model, result in results.items()}
        for key in common_scores(results)
    }


def differences(results: Mapping[str, Result], *, overall: bool) -> Estimates:
    """Each later model less the first, paired."""
    (_, first), *others = results.items()
    found: Estimates = {key: {} for key in first.scores}
    for model, result in others:
        parts = compare(result, first, LEVEL, overall=overall)
        for key, score in first.scores.items():
            found[key][model] = Estimate.of(score, overall, *(part if result.single else part[key] for part in parts))
    return found
