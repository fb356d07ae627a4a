"""What takes more than one result: merging shards, paired differences, and skill against a reference."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from stfmetrics.core.accumulator import fresh
from stfmetrics.core.metric import build_result
from stfmetrics.core.settings import require_same
from stfmetrics.core.state import add_all
from stfmetrics.measure.statistic import COVERAGE
from stfmetrics.results.result import Result, Score, percentile_interval

# Two models may be read differently, and their scores still mean the same.
_MAY_DIFFER_BETWEEN_MODELS = {"layout", "denormalize", "leads"}


def merge(results: Iterable[Result]) -> Result:
    """The result that one run over all the samples would give, from results of disjoint samples."""
    shards = list(results)
    if not shards:
        raise ValueError("`merge` needs at least one result.")
    first = shards[0]
    tallies = fresh(first.tallies)
    for position, shard in enumerate(shards):
        require_same(first.settings, shard.settings, f"Results 0 and {position}")
        if missing := [key for key in shard.scores if key not in shard.metrics]:
            raise ValueError(f"The formula of {missing[0]!r} is unknown. Import its class before `load`.")
        if any(shard is earlier for earlier in shards[:position]):
            raise ValueError(f"Result {position} is in the list twice, so its samples would count twice.")
        add_all(tallies, shard.tallies)
    return build_result(first.metrics, tallies, single=first.single, preset=first.preset)


def compare(a: Result, b: Result, level: float = 0.95, *, overall: bool = False) -> Any:
    """`(difference, low, high)` for a - b, paired over the same bootstrap draws. For suites, each is a dict."""
    differences, lows, highs = {}, {}, {}
    for key, (first, second) in _pairs(a, b, _MAY_DIFFER_BETWEEN_MODELS).items():
        resampled = first.resampled(overall) - second.resampled(overall)
        differences[key] = first.value(overall) - second.value(overall)
        lows[key], highs[key] = percentile_interval(resampled, level)
    ours, theirs = _draws(a), _draws(b)
    if ours.shape != theirs.shape or not torch.equal(ours, theirs):
        raise ValueError(
            "The results saw different samples, so they cannot be paired. Score both on the same `sample_id`s."
        )
    return a.unwrap(differences), a.unwrap(lows), a.unwrap(highs)


def skill(result: Result, reference: Result, *, overall: bool = False) -> Any:
    """(score - reference) / (perfect - reference): 1 is perfect, and 0 is no better than the reference.

    For suites it is a dict of the scores that have a perfect value. It is NaN where the reference is perfect.
    """
    skills = {}
    for key, (ours, theirs) in _pairs(result, reference, _MAY_DIFFER_BETWEEN_MODELS | {"bootstrap", "seed"}).items():
        if ours.perfect is not None and math.isfinite(ours.perfect):
            room = ours.perfect - theirs.value(overall)
            skills[key] = ((ours.value(overall) - theirs.value(overall)) / room).masked_fill(room == 0, math.nan)
    if not skills:
        raise ValueError(f"Skill needs a score with a finite perfect value, which {', '.join(result.scores)} lacks.")
    return result.unwrap(skills)


def _pairs(a: Result, b: Result, free: set[str]) -> dict[str, tuple[Score, Score]]:
    if not isinstance(a, Result) or not isinstance(b, Result):
        raise ValueError("Pass two results, from `metric.result()` or `suite.result()`.")
    ours, theirs = (
        {
            key: {name: value for name, value in score.settings.items() if name not in free}
            | {"axes": dict(score.axes)}
            for key, score in result.scores.items()
        }
        for result in (a, b)
    )
    require_same(ours, theirs, "The two results")
    return {key: (score, b.scores[key]) for key, score in a.scores.items()}


def _draws(result: Result) -> Tensor:
    """How many frames each replicate drew. Two sets of ids all but never agree on every one."""
    for tally in result.tallies.values():
        if tally.statistic == COVERAGE and tally.sums is not None:
            return tally.schema.unpack(tally.sums)["frames"].flatten(1)
    return torch.empty(0)
