"""The ways in which a suite's members may be given."""

import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from torch.nn import Module
from torchmetrics import MetricCollection

from stfmetrics.core.metric import BaseDailyMetric
from stfmetrics.core.settings import keyword_defaults


class NamedMetrics(list[Any]):
    """Pairs of key and metric, in order. A key may occur twice, so that the suite can refuse it."""


def built(members: Any, more: Sequence[Any], options: Mapping[str, Any], *, first: bool) -> NamedMetrics:
    """Build the members that are classes, partials or presets, and take those of any suite among them.

    Every option must apply to one of a suite's `first` members. Those added later get the ones that they take.
    """
    given = list(_keyed([*members, *more] if isinstance(members, Sequence) else [members, *more]))
    makers = [member for _, member in given if _is_maker(member)]
    if options and not makers and first:
        raise ValueError(
            f"The Suite got `{next(iter(options))}`, but its members are already built. Give them as classes or "
            "partials, as in `Suite([stf.RMSE, partial(stf.CSI, thresholds=1)], ...)`, or pass it to each."
        )
    particular = {name for maker in makers for name in _own_keywords(maker)}
    particular |= set() if first else options.keys() - (keyword_defaults(BaseDailyMetric).keys() - {"softness"})
    named = NamedMetrics()
    for key, member in given:
        if _is_maker(member):
            foreign = particular - _own_keywords(member) | getattr(member, "keywords", {}).keys()
            member = member(**{name: value for name, value in options.items() if name not in foreign})
        if isinstance(member, MetricCollection):
            named += [(name if key is None else f"{key}_{name}", metric) for name, metric in member.items()]
        else:
            named.append((type(member).__name__ if key is None else key, member))
    return named


def _keyed(items: Iterable[Any]) -> Iterator[tuple[str | None, Any]]:
    for item in items:
        yield from item.items() if isinstance(item, Mapping) else [(None, item)]


def _is_maker(member: Any) -> bool:
    return callable(member) and not isinstance(member, Module)


def _own_keywords(maker: Any) -> set[str]:
    """The options that it takes and not every metric does."""
    maker = maker.func if isinstance(maker, partial) else maker
    names = keyword_defaults(maker) if isinstance(maker, type) else inspect.signature(maker).parameters
    soft = {"softness"} if getattr(maker, "loss_needs_softness", False) else set()
    return names.keys() - keyword_defaults(BaseDailyMetric).keys() | soft
