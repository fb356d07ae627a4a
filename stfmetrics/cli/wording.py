"""The library's messages name Python options. The command's name its own."""

import re
from functools import cache

from stfmetrics import presets
from stfmetrics.core.metric import BaseDailyMetric
from stfmetrics.core.settings import keyword_defaults
from stfmetrics.scoring.keywords import OWN_OPTIONS
from stfmetrics.scoring.needs import plain_preset, preset_options

_TERMS = OWN_OPTIONS | {
    "mask": "--mask",
    "preds": "the forecast",
    "target": "the truth",
}
_OPTION = re.compile(r"`(\w+)(=[^`]*)?`")


@cache
def _options() -> tuple[set[str], set[str]]:
    """Those that --set takes, and those of the presets' scores that it does not."""
    settable = {
        "only",
        *keyword_defaults(BaseDailyMetric),
        *(key for x in presets.__all__ for key in preset_options(x)),
    }
    scores: list[type] = [type(member) for name in presets.__all__ for member in plain_preset(name).members.values()]
    return settable, {
        "member_mask",
        "sample_weight",
        *(key for one in scores for key in keyword_defaults(one)),
    } - settable - set(_TERMS)


def in_command_terms(message: str) -> str:
    if not _OPTION.search(message):
        return message
    settable, python_only = _options()

    def reworded(found: re.Match[str]) -> str:
        name, value = found[1], (found[2] or "").replace(" ", "").rstrip("=")
        if name in python_only:
            return f"the {name.replace('_', ' ')}"
        return _TERMS.get(name) or (f"--set {name}{value}" if name in settable else found[0])

    cause, *advice = re.split(r"(?<=\.) (?=[A-Z])", message)
    if any(name in python_only for sentence in advice for name, _ in _OPTION.findall(sentence)):
        advice = ["Check --layout, or leave that score out with --set only=KEY,KEY."]
    return _OPTION.sub(reworded, " ".join([cause, *advice]))
