"""What `stfmetrics score` was asked to do, and the parsing of its options' values."""

import ast
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

_FILES, _TIME, _CELLS, _SCALE = "Reading the files", "Time", "Which cells count, and how", "Intervals and scale"


def _option(text: str, panel: str | None = None, *names: str, **settings: Any) -> Any:
    return Option(*names, help=text, rich_help_panel=panel, show_default=False, **settings)


@dataclass(frozen=True, kw_only=True)
class Request:
    """Score forecast files against the truth, and write a report."""

    forecasts: Annotated[
        list[str] | None,
        Argument(help="One for each model: FILE, FILE:VARIABLE or a quoted pattern, with NAME= before it if you like."),
    ] = None
    truth: Annotated[str, _option("The observations: FILE, FILE:VARIABLE or a quoted pattern.", metavar="FILE")]
    preset: Annotated[str, _option("The scores. `stfmetrics list` shows the presets.", metavar="NAME")]
    out: Annotated[Path, _option("The folder for the scores and the report.", metavar="DIR")]
    baseline: Annotated[
        list[str] | None, _option("Also score persistence, or climatology. It may be repeated.", metavar="NAME")
    ] = None
    settings: Annotated[
        list[str] | None,
        _option(
            "An option of the preset, such as thresholds=1,5. It may be repeated.", None, "--set", metavar="KEY=VALUE"
        ),
    ] = None

    layout: Annotated[str | None, _option("The axes of files that do not name them, such as NHWT.", _FILES)] = None
    truth_layout: Annotated[str | None, _option("The truth's axes, where they differ from --layout.", _FILES)] = None
    forecast_scale: Annotated[
        str | None, _option("The factor from the forecasts to the truth's units, such as 255 or 1/255.", _FILES)
    ] = None
    truth_units: Annotated[str | None, _option("The truth's units, in place of what its file says.", _FILES)] = None
    valid_range: Annotated[
        Literal["check", "apply", "ignore"],
        _option(
            "Values beyond a file's valid range are missing. `check` first makes sure that they are flags.", _FILES
        ),
    ] = "check"

    leads: Annotated[int | None, _option("How many leads to score. A baseline alone needs it.", _TIME, min=1)] = None
    clip: Annotated[int | None, _option("Cut plain series into samples of this many steps.", _TIME, min=1)] = None
    context: Annotated[
        int | None, _option("How many frames at the head of each of the truth's samples are inputs.", _TIME, min=1)
    ] = None
    lead_unit: Annotated[
        Literal["seconds", "minutes", "hours", "days", "weeks", "months", "years"] | None,
        _option("The unit of leads that are bare numbers.", _TIME),
    ] = None
    match: Annotated[
        Literal["exact", "day", "month"] | None, _option("Pair valid times in the same day or month.", _TIME)
    ] = None
    time_is: Annotated[
        Literal["start", "valid"] | None, _option("What a `time` axis beside a lead axis holds.", _TIME)
    ] = None

    mask: Annotated[str | None, _option("A map that is 1 where cells are scored.", _CELLS, metavar="FILE")] = None
    weights: Annotated[str | None, _option("`latitude`, or a file with a map of weights.", _CELLS)] = None
    regions: Annotated[str | None, _option("A map of region numbers, or named masks.", _CELLS, metavar="FILE")] = None
    climatology: Annotated[
        str | None, _option("Adds the anomaly correlation. With `enso`, it is subtracted.", _CELLS, metavar="FILE")
    ] = None
    group_by: Annotated[
        Literal["month", "season", "hour"] | None, _option("Keep scores apart by the valid time.", _CELLS)
    ] = None
    skip_missing: Annotated[
        bool, _option("Leave out, for every model, the cells that any forecast lacks.", _CELLS, "--skip-missing")
    ] = False

    bootstrap: Annotated[int | None, _option("Replicates for intervals, such as 1000.", _SCALE, min=1)] = None
    block: Annotated[int | None, _option("How many consecutive starts are resampled as one.", _SCALE, min=1)] = None
    shard: Annotated[
        str | None, _option("Score share I of N of the starts, with I from 0, for `merge`.", _SCALE, metavar="I/N")
    ] = None
    device: Annotated[Literal["cpu", "cuda"] | None, _option("By default, a GPU if there is one.", _SCALE)] = None

    def __post_init__(self) -> None:
        if unknown := sorted(set(self.baselines) - {"persistence", "climatology"}):
            raise ValueError(f"Unknown --baseline {unknown[0]!r}. Choose persistence or climatology.")
        if not self.forecasts and not self.baselines:
            raise ValueError("There is nothing to score. Give a FORECAST, or --baseline persistence --leads N.")
        if "climatology" in self.baselines and self.climatology is None:
            raise ValueError("--baseline climatology needs --climatology FILE.")
        if (self.bootstrap is None) != (self.block is None):
            raise ValueError(
                "--bootstrap N and --block K go together. K is how many consecutive starts have related errors: "
                "1 for independent samples, and about the number of leads for a start at every step."
            )

    @property
    def baselines(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.baseline or ()))


def parse_factor(text: str | None) -> float | None:
    if text is None:
        return None
    top, slash, bottom = text.partition("/")
    try:
        factor = float(top) / (float(bottom) if slash else 1)
    except (ValueError, ZeroDivisionError):
        factor = math.nan
    if not math.isfinite(factor) or not factor:
        raise ValueError(f"--forecast-scale must be a number other than 0, such as 255 or 1/255, not {text!r}.")
    return factor


def parse_shard(text: str | None) -> tuple[int, int]:
    index, _, count = (text or "0/1").partition("/")
    if not (index.isdecimal() and count.isdecimal() and int(index) < int(count)):
        raise ValueError(f"--shard must be I/N with I from 0 to N - 1, such as 0/8, not {text!r}.")
    return int(index), int(count)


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
