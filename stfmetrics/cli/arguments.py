"""The arguments of `stfmetrics score`, from the fields of a request, and the parsing of `--set`."""

import ast
import dataclasses
import inspect
from collections.abc import Sequence
from typing import Annotated, Any

from typer import Argument, Option

from stfmetrics.scoring.request import Request, option_name

_FORECASTS = "One for each model: FILE, FILE:VARIABLE, FILE:A,B or a quoted pattern, with NAME= before it if you like."
_TRUTH = "The observations: FILE, FILE:VARIABLE, FILE:A,B or a quoted pattern."
_SET = "An option of the preset, such as thresholds=1,5. It may be repeated."
_SPECIAL: dict[str, tuple[Any, Any]] = {
    "forecasts": (Annotated[list[str] | None, Argument(help=_FORECASTS)], None),
    "truth": (Annotated[str, Option(help=_TRUTH, metavar="FILE")], inspect.Parameter.empty),
    "settings": (Annotated[list[str] | None, Option("--set", help=_SET, metavar="KEY=VALUE")], None),
}


def score_signature() -> inspect.Signature:
    parameters = []
    for field in dataclasses.fields(Request):
        if field.name in _SPECIAL:
            annotation, default = _SPECIAL[field.name]
        else:
            about, default = field.metadata, field.default
            looks = {"help": about["help"], "metavar": about["metavar"], "rich_help_panel": about["panel"]}
            annotation = Annotated[
                about.get("typed", field.type), Option(option_name(field.name), show_default=False, **looks)
            ]
        parameters.append(
            inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
        )
    return inspect.Signature(parameters)


def parse_settings(pairs: Sequence[str] | None) -> dict[str, Any]:
    """KEY=VALUE pairs, where a value is a Python literal, true or false, text, or a list of those with commas."""
    settings = {}
    for pair in pairs or ():
        key, equals, text = pair.partition("=")
        key = key.strip().replace("-", "_")
        if not equals or not key:
            raise ValueError(f"--set takes KEY=VALUE, such as thresholds=1,5, not {pair!r}.")
        if key in settings:
            raise ValueError(f"--set has `{key}` twice. Give a list with commas, as in {key}=A,B.")
        settings[key] = _value(text.strip())
    return settings


def _value(text: str) -> Any:
    try:
        return ast.literal_eval(text.capitalize() if text.lower() in ("true", "false", "none") else text)
    except (ValueError, SyntaxError, TypeError):
        return [_value(item.strip()) for item in text.strip("[]").split(",")] if "," in text else text.strip("[]")
