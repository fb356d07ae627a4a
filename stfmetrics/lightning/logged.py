"""The names under which scores are logged, and their way into Lightning."""

import fnmatch
import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import torch
from lightning.pytorch import Trainer

from stfmetrics.core.options import Labels
from stfmetrics.results.result import Result, Score


def logged_leads(score: Score, skipped_labels: int) -> range:
    """Counted from 1. A curve has none, since a spectrum for each lead would be thousands of values."""
    count = 0 if score.is_curve else len(score.axes.get("lead", ()))
    return range(1 + skipped_labels, 1 + skipped_labels + count)


def scalars(result: Result, leads: Collection[int] | None) -> Iterator[tuple[str, int | None, float]]:
    """Each value's name, its lead if it has one, and the value. A map has none."""
    for key, score in result.scores.items():
        if score.is_map:
            continue
        parts = [_name_parts(axis, labels) for axis, labels in score.axes.items() if axis != "lead"]
        places = ["".join(place) for place in itertools.product(*parts)]
        by_lead = zip(logged_leads(score, result.metrics[key].skipped_labels), itertools.count())
        chosen = [(lead, score.per_lead[step]) for lead, step in by_lead if leads is None or lead in leads]
        for lead, values in [(None, score.overall), *chosen]:
            head = key if lead is None else f"{key}/lead_{lead}"
            for place, value in zip(places, values.flatten().tolist(), strict=True):
                yield head + place, lead, value


def _name_parts(axis: str, labels: Labels) -> list[str]:
    texts = [f"{label:g}" if isinstance(label, float) else str(label) for label in labels]
    if len(set(texts)) < len(texts):
        texts = list(map(str, labels))
    return [f"/{text}" if isinstance(one, str) else f"/{axis}_{text}" for one, text in zip(labels, texts, strict=True)]


class Patterns:
    """Shell-style patterns, each for a whole logged name or for its part from the forecast or from the score's key."""

    def __init__(self, given: Any) -> None:
        self.texts = [given] if isinstance(given, str) else list(given) if isinstance(given, Iterable) else [given]
        if not all(isinstance(text, str) for text in self.texts):
            raise ValueError(f"`log` must be a list of patterns, such as ['rmse/*/z500', 'acc/*'], not {given!r}.")
        self._each = [re.compile(fnmatch.translate(text)) for text in self.texts]

    def matching(self, forms: Collection[str]) -> set[str]:
        """The patterns that match any form of a name."""
        return {text for text, one in zip(self.texts, self._each, strict=True) if any(map(one.match, forms))}


def hand_to_lightning(values: Mapping[str, float], trainer: Trainer) -> None:
    """Put an epoch's final values where `self.log` would.

    That builds a metric for each value and syncs each on its own, and these are the same on every rank already.
    """
    tensors = dict(zip(values, torch.tensor(list(values.values()), dtype=_dtype(), device="cpu").unbind(), strict=True))
    trainer.callback_metrics.update(tensors)
    trainer.logged_metrics.update(tensors)
    # The loop sends these to the loggers, and returns them from `validate` and `test`.
    for outputs in trainer._evaluation_loop._logged_outputs:
        outputs.update(tensors)


def _dtype() -> torch.dtype:
    return torch.promote_types(torch.get_default_dtype(), torch.float32)
