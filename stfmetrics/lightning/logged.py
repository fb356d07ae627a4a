"""The names under which scores are logged."""

import itertools
from collections.abc import Collection, Iterator

from stfmetrics.core.options import Labels
from stfmetrics.results.result import Result, Score


def logged_leads(score: Score, skipped_labels: int) -> range:
    """Counted from 1. A curve has none, since a spectrum for each lead would be thousands of values."""
    count = 0 if score.is_curve else len(score.axes.get("lead", ()))
    return range(1 + skipped_labels, 1 + skipped_labels + count)


def scalars(result: Result, leads: Collection[int] | None) -> Iterator[tuple[str, int | None, float]]:
    """Each value's name, its lead if it has one, and the value."""
    for key, score in result.scores.items():
        parts = [_name_parts(axis, labels) for axis, labels in score.axes.items() if axis != "lead"]
        places = ["".join(place) for place in itertools.product(*parts)]
        by_lead = zip(logged_leads(score, result.metrics[key].skipped_labels), itertools.count())
        chosen = [(lead, score.per_lead[step]) for lead, step in by_lead if leads is None or lead in leads]
        for lead, values in [(None, score.overall), *chosen]:
            for place, value in zip(places, values.flatten().tolist(), strict=True):
                yield f"{key}{'' if lead is None else f'/lead_{lead}'}{place}", lead, value


def _name_parts(axis: str, labels: Labels) -> list[str]:
    texts = [f"{label:g}" if isinstance(label, float) else str(label) for label in labels]
    if len(set(texts)) < len(texts):
        texts = list(map(str, labels))
    return [f"/{text}" if isinstance(one, str) else f"/{axis}_{text}" for one, text in zip(labels, texts, strict=True)]
