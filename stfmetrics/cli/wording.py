"""The library's messages name Python options. The command's name its own."""

import re

from stfmetrics import presets
from stfmetrics.core.metric import BaseDailyMetric
from stfmetrics.core.settings import keyword_defaults

_OWN_OPTIONS = {
    "layout": "--layout",
    "leads": "--leads",
    "groups": "--group-by",
    "bootstrap": "--bootstrap",
    "regions": "--regions",
    "weights": "--weights",
    "mask": "--mask",
    "climatology": "--climatology",
    "preds": "the forecast",
    "target": "the truth",
}


def in_command_terms(message: str) -> str:
    metrics = [type(member) for name in presets.__all__ for member in getattr(presets, name)().members.values()]
    settable = {"only", "protocol", *(name for one in (BaseDailyMetric, *metrics) for name in keyword_defaults(one))}

    def reworded(found: re.Match[str]) -> str:
        name, value = found[1], found[2] or ""
        if name in _OWN_OPTIONS:
            return _OWN_OPTIONS[name]
        return f"--set {name}{value.replace(' ', '').rstrip('=')}" if name in settable else found[0]

    return re.sub(r"`(\w+)(=[^`]*)?`", reworded, message)
