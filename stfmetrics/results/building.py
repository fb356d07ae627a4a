"""Makes a result from metrics and their state."""

import copy
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from torch import Tensor

from stfmetrics.core.formula import review_all
from stfmetrics.core.metric import BaseDailyMetric
from stfmetrics.core.state import State
from stfmetrics.measure.statistic import COVERAGE
from stfmetrics.results.extent import Extent
from stfmetrics.results.result import Result, Score


def build_result(
    metrics: Mapping[str, BaseDailyMetric], state: State, *, single: bool, preset: Mapping[str, Any] | None = None
) -> Result:
    """Score a state that is already synced and on the CPU."""
    review_all(metrics.values(), state)
    return Result(
        scores={key: _score(metric, state) for key, metric in metrics.items()},
        single=single,
        preset=dict(preset or {}),
        metrics={key: metric.without_state() for key, metric in metrics.items()},
        tallies=state.copy(),
    )


def extent_of(metric: BaseDailyMetric, state: State) -> Extent | None:
    tallies = (state[key] for key in metric.statistic_set.keys.values())
    sums = {one.statistic.saved_name: one.schema.unpack(one.sums) for one in tallies if one.sums is not None}
    return Extent.of(sums.pop(COVERAGE.saved_name), sums, metric.region_order) if sums else None


def _score(metric: BaseDailyMetric, state: State) -> Score:
    def both(formula: Callable[[Any], Tensor], replicates: bool) -> list[Tensor]:
        return [metric.evaluate(state, formula, overall, replicates) for overall in (False, True)]

    def detail(name: str, sums: Any) -> Tensor:
        return metric.details(sums)[name]

    per_lead, overall = both(metric.formula, replicates=True)
    details = {name: both(partial(detail, name), replicates=False) for name in metric.detail_names(state)}
    return Score(
        per_lead=per_lead[0],
        overall=overall[0],
        replicates=(per_lead[1:], overall[1:]) if metric.setup.bootstrap else None,
        axes=metric.labels(state),
        details={name: (by_lead[0], pooled[0]) for name, (by_lead, pooled) in details.items()},
        unit=metric.unit,
        perfect=metric.perfect,
        higher_is_better=metric.higher_is_better,
        settings=copy.deepcopy(metric.settings),
        extent=extent_of(metric, state),
        data_units=metric.data_units(state),
    )
