"""The record of how a metric was built, and the check that two records agree."""

import inspect
import json
import reprlib
from collections.abc import Mapping
from functools import cache
from typing import Any

from stfmetrics.core.keys import array_label
from stfmetrics.measure.arrays import Constant


@cache
def keyword_defaults(cls: type, beyond: type = object) -> dict[str, Any]:
    """The named keywords of a class's constructor and of those that it inherits, apart from `beyond`'s."""
    defaults: dict[str, Any] = {}
    for base in (base for base in reversed(cls.__mro__) if base not in beyond.__mro__):
        parameters = inspect.signature(vars(base).get("__init__", lambda: None)).parameters.values()
        defaults |= {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}
    return defaults


def positional_names(cls: type) -> list[str]:
    parameters = list(inspect.signature(cls.__init__).parameters.values())[1:]  # type: ignore[misc]
    return [parameter.name for parameter in parameters if parameter.kind is parameter.POSITIONAL_OR_KEYWORD]


def as_json(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Settings as JSON values. An array appears as its shape and hash, and any other object as its type."""
    text = json.dumps(settings, default=lambda x: array_label(x) if isinstance(x, Constant) else type(x).__name__)
    return json.loads(text)


def require_same(first: Mapping[str, Any], second: Mapping[str, Any], subject: str) -> None:
    if difference := _difference(first, second):
        raise ValueError(f"{subject} have different settings: {difference}. Build them with the same options.")


def _difference(first: Mapping[str, Any], second: Mapping[str, Any]) -> str | None:
    for name in {**first, **second}:
        ours, theirs = first.get(name), second.get(name)
        if isinstance(ours, Mapping) and isinstance(theirs, Mapping):
            if inner := _difference(ours, theirs):
                return f"in {name!r}, {inner}"
        elif ours != theirs:
            if isinstance(ours, Mapping) or isinstance(theirs, Mapping):
                return f"only one has {name!r}"
            return f"`{name}` is {reprlib.repr(ours)} in one and {reprlib.repr(theirs)} in the other"
    return None
