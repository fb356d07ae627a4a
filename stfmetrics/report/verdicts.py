"""A scorecard in words: on what each model is better than the baseline, and at which leads."""

import itertools
from collections import Counter
from dataclasses import dataclass

import numpy as np

from stfmetrics.report.labels import LEVEL, OVERALL, lead_text
from stfmetrics.report.scorecards import Scorecard

_MOST_SPANS = 4


@dataclass(frozen=True)
class Verdict:
    model: str
    #: How many of the overall scores are better, worse, and too close to call or equal.
    wins: int
    losses: int
    draws: int
    #: The keys of those, as in "mae, csi (2 of 3)".
    better_on: str
    worse_on: str
    #: Those where it or the baseline has no value, as after a NaN forecast.
    undefined_on: str
    #: The leads at which clearly more scores are better than worse, and the reverse, as in "leads 5 to 20".
    ahead_at: str
    behind_at: str


def verdicts_of(card: Scorecard, lead_unit: str | None) -> list[Verdict]:
    keys, found = np.array([row.key for row in card.rows]), []
    # Among many scores, this many would be marked although the models were equal.
    chance = (1 - LEVEL) * len(keys)
    totals = Counter(keys.tolist())
    leads = [text for column, text in zip(card.columns, card.column_texts, strict=True) if column != OVERALL]

    def named(chosen: np.ndarray) -> str:
        counts = Counter(keys[chosen].tolist())
        return ", ".join(key + f"\xa0({n}\xa0of\xa0{totals[key]})" * (n < totals[key]) for key, n in counts.items())

    for model, signs in zip(card.models, card.sign[:, [row.position for row in card.rows]], strict=True):
        overall, balance = signs[:, -1], np.nansum(signs[:, :-1], 0)
        wins, losses, draws = (int((overall == sign).sum()) for sign in (1, -1, 0))
        ahead, behind = (_spans(leads, chosen, lead_unit) for chosen in (balance > chance, balance < -chance))
        better, worse, undefined = map(named, (overall == 1, overall == -1, np.isnan(overall)))
        found.append(Verdict(model, wins, losses, draws, better, worse, undefined, ahead, behind))
    return found


def _spans(leads: list[str], chosen: np.ndarray, unit: str | None) -> str:
    if len(leads) < 2 or not chosen.any():
        return ""
    if chosen.all():
        return "every lead"
    runs = [
        [lead for lead, _ in run]
        for is_in, run in itertools.groupby(zip(leads, chosen, strict=True), lambda x: x[1])
        if is_in
    ]
    if len(runs) > _MOST_SPANS:
        return f"{chosen.sum()} of the {len(leads)} leads"
    return lead_text(", ".join(run[0] if len(run) == 1 else f"{run[0]} to {run[-1]}" for run in runs), unit)
