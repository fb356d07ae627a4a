"""The options that say what an event is."""

from collections.abc import Mapping
from typing import Any

from stfmetrics.core import options as check
from stfmetrics.core.options import Labels
from stfmetrics.measure.statistic import Field


def parse_events(thresholds: Any, inclusive: Any, below: Any) -> tuple[dict[str, Any], Labels | None]:
    """The settings of an `EventStatistic`, and the labels of the axis that its thresholds add."""
    if isinstance(thresholds, Mapping):
        labels = check.labels(list(thresholds), "thresholds")
        levels = tuple(_fixed(str(name), given) for name, given in thresholds.items())
    elif getattr(thresholds, "ndim", 0) > 1:
        raise ValueError("A map of thresholds needs a name, as in `thresholds={'heavy': array}`.")
    else:
        given, labels = check.one_or_many(thresholds, "thresholds", _number_or_name)
        levels = tuple(Field("thresholds", one) if isinstance(one, str) else one for one in given)
    settings = {"inclusive": check.flag(inclusive, "inclusive"), "below": check.flag(below, "below")}
    return {"thresholds": levels, **settings}, labels


def _number_or_name(value: Any, name: str) -> float | str:
    # A number that was read as text would otherwise be taken for a name.
    is_name = isinstance(value, str) and not value.lstrip("+-").replace(".", "", 1).isdigit()
    return value if is_name else check.number(value, name)


def _fixed(name: str, given: Any) -> float | Field:
    is_map = isinstance(given, list | tuple) or len(getattr(given, "shape", ())) > 0
    return Field.of("thresholds", given, name) if is_map else check.number(given, f"thresholds[{name!r}]")
