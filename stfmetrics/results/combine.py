"""What takes more than one result: merging shards, paired differences, and skill against a reference."""

import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from stfmetrics.core.settings import require_same
from stfmetrics.results.building import build_result
from stfmetrics.results.intervals import bootstrap_interval
from stfmetrics.results.result import Result, Score

# Two models may be read differently, and their scores still mean the same.
_MAY_DIFFER_BETWEEN_MODELS = {"layout", "denormalize", "leads", "members"}
_AXES_OF_ENSEMBLE_SIZE = ("rank", "probability")
_CHOICE_OF_CELLS = ("cells", "weights", "region_masks")
_HOW_TO_MATCH = {
    "samples": "Score both on the same samples, with the same `group` and `sample_id`.",
    "cells": "Give both the same masks and weights, and the same gaps in the target.",
}


def merge(results: Iterable[Result]) -> Result:
    """The result that one run over all the samples would give, from results of disjoint samples."""
    shards = list(results)
    if not shards:
        raise ValueError("`merge` needs at least one result.")
    # A shard that states no units takes those of the others.
    first = shards[0]
    stated = next((shard for shard in shards if any(score.data_units for score in shard.scores.values())), first)
    state = first.tallies.fresh()
    for position, shard in enumerate(shards):
        if missing := [key for key in shard.scores if key not in shard.metrics]:
            raise ValueError(f"The formula of {missing[0]!r} is unknown. Import its class before `load`.")
        require_same(first.settings, shard.settings, f"Results 0 and {position}")
        if any(shard is earlier for earlier in shards[:position]):
            raise ValueError(f"Result {position} is in the list twice, so its samples would count twice.")
        state.add(shard.tallies)
    for position, shard in enumerate(shards):
        _require_same_units(stated, shard, f"Results {shards.index(stated)} and {position}")
    return replace(build_result(stated.metrics, state, single=first.single, preset=first.preset), coords=first.coords)


def _require_same_units(a: Result, b: Result, subject: str) -> None:
    for key, score in a.scores.items():
        ours, theirs = score.data_units, b.scores[key].data_units
        if ours and theirs and ours != theirs:
            raise ValueError(f"{subject} have {key!r} in different `units`: {ours} and {theirs}. Convert one's data.")


def compare(a: Result, b: Result, level: float = 0.95, *, overall: bool = False) -> Any:
    """`(difference, low, high)` for a - b, paired over the same bootstrap draws. For suites, each is a dict."""
    differences, lows, highs = {}, {}, {}
    for key, (first, second) in _pairs(a, b, _MAY_DIFFER_BETWEEN_MODELS).items():
        resampled = first.resampled(overall) - second.resampled(overall)
        blocks = first.blocks(overall).minimum(second.blocks(overall))
        differences[key] = first.value(overall) - second.value(overall)
        lows[key], highs[key] = bootstrap_interval(resampled, blocks, level)
    return a.unwrap(differences), a.unwrap(lows), a.unwrap(highs)


def skill(result: Result, reference: Result, *, overall: bool = False) -> Any:
    """1 - abs(score - perfect) / abs(reference - perfect): 1 is perfect, and 0 is no better than the reference.

    For suites it is a dict of the scores that have a perfect value. It is NaN where the reference is perfect.
    """
    skills = {}
    for key, (ours, theirs) in _pairs(result, reference, _MAY_DIFFER_BETWEEN_MODELS | {"bootstrap", "seed"}).items():
        if ours.perfect is not None and math.isfinite(ours.perfect):
            miss, room = ((score.value(overall) - ours.perfect).abs() for score in (ours, theirs))
            skills[key] = (1 - miss / room).masked_fill(room == 0, math.nan)
    if not skills:
        raise ValueError(f"Skill needs a score with a finite perfect value, which {', '.join(result.scores)} lacks.")
    return result.unwrap(skills)


def comparable(results: Mapping[str, Result]) -> dict[str, Result]:
    """Results that may stand side by side, less the scores whose axes differ with the size of an ensemble.

    It refuses results with different keys or axes, or of different samples or cells.
    """
    (name, first), *others = results.items()
    keys = list(first.scores)
    for other_name, other in others:
        subject = f"The results {name!r} and {other_name!r}"
        require_same(_axes(first), _axes(other), subject)
        _require_same_units(first, other, subject)
        keys = [key for key in keys if first.scores[key].axes == other.scores[key].axes]
    if not keys:
        raise ValueError(
            f"The ensembles differ in size, and so do the axes of {', '.join(first.scores)}. Compare another score."
        )
    # Every pair, since one result may lack a count that tells two others apart.
    for ((name, a), (other_name, b)), key in itertools.product(itertools.combinations(results.items(), 2), keys):
        if found := _difference(a.scores[key], b.scores[key]):
            raise ValueError(
                f"The results {name!r} and {other_name!r} took {key!r} over different {found}, so they do not "
                f"compare. {_HOW_TO_MATCH[found]}"
            )
    return {name: replace(one, scores={key: one.scores[key] for key in keys}) for name, one in results.items()}


def _axes(result: Result) -> dict[str, Any]:
    return {
        key: {"axes": {axis: axis in _AXES_OF_ENSEMBLE_SIZE or labels for axis, labels in score.axes.items()}}
        for key, score in result.scores.items()
    }


def _difference(a: Score, b: Score) -> str | None:
    def agree(*names: str) -> bool:
        return all(a.settings.get(name) == b.settings.get(name) for name in names)

    if not agree(*_CHOICE_OF_CELLS):
        return "cells"
    if a.extent is None or b.extent is None:
        return None if a.extent is b.extent else "samples"
    # Where each member is scored as a forecast, its cells count once for each.
    pools_members = "each" in (a.settings.get("members"), b.settings.get("members"))
    return a.extent.difference(b.extent, same_draws=agree("seed"), same_sums=agree("statistics") and not pools_members)


def _pairs(a: Result, b: Result, free: set[str]) -> dict[str, tuple[Score, Score]]:
    if not isinstance(a, Result) or not isinstance(b, Result):
        raise ValueError("Pass two results, from `metric.result()` or `suite.result()`.")
    require_same(*_own_settings(a, b, free), "The two results")
    a, b = comparable({"first": a, "second": b}).values()
    return {key: (score, b.scores[key]) for key, score in a.scores.items()}


def unlike_settings(a: Result, b: Result, subject: str) -> dict[str, str]:
    """For each key that is not the same score in two results with the same keys, a message that says why."""
    ours, theirs = _own_settings(a, b, _MAY_DIFFER_BETWEEN_MODELS | {"bootstrap", "seed"})
    found = {}
    for key in ours:
        try:
            require_same({key: ours[key]}, {key: theirs[key]}, subject)
        except ValueError as error:
            found[key] = str(error)
    return found


def _own_settings(a: Result, b: Result, free: set[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    # A score that could not be built again has the names of the release that saved it.
    free = free | {"statistics"} if a.unbuilt or b.unbuilt else free
    ours, theirs = (
        {key: {name: x for name, x in score.settings.items() if name not in free} for key, score in one.scores.items()}
        for one in (a, b)
    )
    return ours, theirs
