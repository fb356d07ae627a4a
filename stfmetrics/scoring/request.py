"""What is to be scored, and how. The fields are the keywords of `stf.score`, and the options of the command."""

import math
import numbers
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from stfmetrics.core.options import plain
from stfmetrics.files.axes import TimeMeaning
from stfmetrics.files.decoding import RangePolicy
from stfmetrics.files.location import split_names
from stfmetrics.files.regridding import Method
from stfmetrics.files.starts import StartFrom
from stfmetrics.files.timeline import Match, Timing

_FILES, _TIME, _CELLS, _SCALE = "Reading the files", "Time", "Which cells count, and how", "Intervals and scale"
# Jobs that merge may differ in these, or are compared in them by their inputs and their results' settings.
_FREE_BETWEEN_JOBS = {"forecasts", "truth", "preset", "out", "settings", "period", "shard", "device"}
_FREE_BETWEEN_JOBS |= {"mask", "weights", "regions", "climatology", "baseline"}


def _option(text: str, panel: str | None = None, metavar: str | None = None, default: Any = None, **more: Any) -> Any:
    """`typed` is what the command takes, where Python takes more than that."""
    return field(default=default, metadata={"help": text, "panel": panel, "metavar": metavar, **more})


@dataclass(frozen=True, kw_only=True, eq=False)
class Request:
    """Score forecast files against the truth, print the scores, and with --out write a report."""

    forecasts: Any = ()
    truth: Any
    preset: Any = _option("The scores: see `stfmetrics list`. The default is basic.", None, "NAME", "basic", typed=str)
    out: Path | None = _option("A folder for the scores and the report.", None, "DIR")
    baseline: Any = _option(
        "Also score persistence, or climatology. It may be repeated.", None, "NAME", typed=list[str] | None
    )
    maps: bool = _option("Also save a map of each score that is formed cell by cell.", None, None, False)
    settings: Mapping[str, Any] | None = None

    layout: str | None = _option("The axes of files that do not name them, such as NHWT.", _FILES)
    truth_layout: str | None = _option("The truth's axes, where they differ from --layout.", _FILES)
    forecast_scale: Any = _option(
        "The factor from the forecasts to the truth's units, such as 255 or 1/255, or by variable: z=9.81,tp=0.001.",
        _FILES,
        "X",
        typed=str | None,
    )
    truth_units: Any = _option(
        "The truth's units, in place of what its file says, or by variable: t2m=K,tp=m.",
        _FILES,
        "UNITS",
        typed=str | None,
    )
    levels: Any = _option("Score only these levels, such as 500,850.", _FILES, "A,B", typed=str | None)
    missing_value: Any = _option(
        "A stored number that means no data. It may be repeated.", _FILES, "X", typed=list[str] | None
    )
    valid_range: RangePolicy = _option(
        "Values beyond a file's valid range are missing. `check` first makes sure that they are flags.",
        _FILES,
        default="check",
    )
    regrid: Method | None = _option("Take each forecast to the truth's grid or stations.", _FILES)

    leads: int | None = _option("How many leads to score. A baseline alone needs it.", _TIME)
    period: str | None = _option("Score only the starts between two dates.", _TIME, "FIRST/LAST")
    start_from: StartFrom | None = _option("Where a forecast file without a start coordinate has its start.", _TIME)
    clip: int | None = _option("Cut plain series into samples of this many steps.", _TIME)
    context: int | None = _option("How many frames at the head of each of the truth's samples are inputs.", _TIME)
    lead_unit: Literal["seconds", "minutes", "hours", "days", "weeks", "months", "years"] | None = _option(
        "The unit of leads that are bare numbers.", _TIME
    )
    lead_offset: float | None = _option("Add this to the forecasts' leads, in their own unit.", _TIME, "N")
    match: Match | None = _option("Pair valid times in the same day or month.", _TIME)
    time_is: TimeMeaning | None = _option("What a `time` axis beside a lead axis holds.", _TIME)

    mask: Any = _option("A map that is 1 where cells are scored.", _CELLS, "FILE", typed=str | None)
    weights: Any = _option("`latitude`, or a file with a map of weights.", _CELLS, "FILE", typed=str | None)
    regions: Any = _option(
        "A map of region numbers or named masks; or `all` or some of WeatherBench's, such as tropics,europe.",
        _CELLS,
        "FILE|NAMES",
        typed=str | None,
    )
    climatology: Any = _option(
        "Adds the anomaly correlation. With `enso`, it is subtracted.", _CELLS, "FILE", typed=str | None
    )
    group_by: Literal["month", "season", "hour"] | None = _option("Keep scores apart by the valid time.", _CELLS)
    skip_missing: bool = _option("Leave out, for every model, the cells that any forecast lacks.", _CELLS, None, False)

    bootstrap: int | None = _option("Replicates for intervals, such as 1000.", _SCALE)
    block: int | None = _option("How many consecutive starts are resampled as one.", _SCALE)
    shard: str | None = _option("Score share I of N of the starts, with I from 0, for `merge`.", _SCALE, "I/N")
    device: Literal["cpu", "cuda"] | None = _option("By default, a GPU if there is one.", _SCALE)

    def __post_init__(self) -> None:
        for one in fields(self):
            _require_kind(option_name(one.name), getattr(self, one.name), one.type)
        if unknown := sorted(set(self.baselines) - {"persistence", "climatology"}):
            raise ValueError(f"Unknown --baseline {unknown[0]!r}. Choose persistence or climatology.")
        if not self.forecasts and not self.baselines:
            raise ValueError("There is nothing to score. Give a forecast, or --baseline persistence with --leads N.")
        if "climatology" in self.baselines and self.climatology is None:
            raise ValueError("--baseline climatology needs --climatology FILE.")
        if self.lead_offset is not None and not abs(self.lead_offset) < 1e9:
            raise ValueError(f"--lead-offset must be a number such as 1 or -6, not {self.lead_offset}.")

    @property
    def baselines(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(_listed(self.baseline)))

    @property
    def timing(self) -> Timing:
        return Timing(**{one.name: getattr(self, one.name) for one in fields(Timing)})

    def factor_for(self, variable: str) -> float | None:
        return _factor(_for_variable(self.forecast_scale, variable))

    def units_for(self, variable: str) -> str | None:
        return _for_variable(self.truth_units, variable)

    def require_known_variables(self, units: Mapping[str, str | None]) -> None:
        """One factor or unit must not reach variables of other units. `units` has the truth's, by variable."""
        for option, given in (("--forecast-scale", self.forecast_scale), ("--truth-units", self.truth_units)):
            if unknown := [name for name in _by_variable(given) if name not in units]:
                raise ValueError(f"{option} names {unknown[0]!r}, and the truth's variables are {', '.join(units)}.")
            if given is not None and not _by_variable(given) and len(set(units.values())) > 1:
                raise ValueError(
                    f"The variables differ in their units, so {option} must say which it is for, as in "
                    f"{next(iter(units))}={given}."
                )

    @property
    def level_keys(self) -> list[str]:
        given = split_names(self.levels) if isinstance(self.levels, str) else _listed(plain(self.levels))
        return list(dict.fromkeys(level if isinstance(level, str) else f"{level:g}" for level in given))

    @property
    def missing_codes(self) -> tuple[float, ...]:
        """Without `none`, which says that the files' own are all."""
        try:
            return tuple(sorted(float(code) for code in _listed(self.missing_value) if str(code).lower() != "none"))
        except (ValueError, TypeError):
            raise ValueError(
                f"--missing-value must be a number such as -999, or none, not {self.missing_value}."
            ) from None

    @property
    def has_no_other_codes(self) -> bool:
        return "none" in (str(code).lower() for code in _listed(self.missing_value))

    @property
    def shard_of(self) -> tuple[int, int]:
        index, _, count = str(self.shard or "0/1").partition("/")
        if not (index.isdecimal() and count.isdecimal() and int(index) < int(count)):
            raise ValueError(f"--shard must be I/N with I from 0 to N - 1, such as 0/8, not {self.shard!r}.")
        return int(index), int(count)

    def record(self) -> dict[str, Any]:
        """The options that jobs must share if they are to merge."""
        given = {one.name: getattr(self, one.name) for one in fields(self) if one.name not in _FREE_BETWEEN_JOBS}
        factors = {name: _factor(factor) for name, factor in _by_variable(self.forecast_scale).items()}
        given |= {"forecast_scale": factors or _factor(self.forecast_scale), "missing_value": list(self.missing_codes)}
        given["truth_units"] = _by_variable(self.truth_units) or self.truth_units
        # Jobs from before these options have None for them.
        given |= {"levels": self.level_keys or None, "maps": bool(self.maps) or None}
        given["climatology"] = "given" if self.climatology is not None else None
        return {option_name(name): getattr(value, "item", lambda x=value: x)() for name, value in given.items()}


def option_name(keyword: str) -> str:
    return "--" + keyword.replace("_", "-")


def as_keywords(message: str) -> str:
    """The messages name the command's options. In Python those are keywords."""

    def keyword(found: re.Match[str]) -> str:
        name, value = found[1].replace("-", "_"), found[2] or ""
        return f"`{name}={repr(value) if value.islower() else value}`" if value else f"`{name}`"

    message = re.sub(r"--set (\w+)=(\S*[^\s.,])", r'`settings={"\1": \2}`', message).replace("--set", "`settings`")
    words = "|".join(word for one in fields(Request) for word in _choices(one.type))
    return re.sub(rf"(?<![\w-])--([a-z][a-z-]*)(?:[ =]({words}|persistence|-?\d(?:[\d./e+]*\d)?)\b)?", keyword, message)


def _choices(annotation: Any) -> tuple[str, ...]:
    kinds = [annotation, *get_args(annotation)]
    return next((get_args(kind) for kind in kinds if get_origin(kind) is Literal), ())


def _listed(given: Any) -> list[Any]:
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def _by_variable(given: Any) -> dict[str, Any]:
    """From a dict, or from text such as t2m=K,tp=m. It is empty for one value for all variables."""
    if isinstance(given, str) and "=" in given:
        return {name.strip(): value.strip() for name, _, value in (one.partition("=") for one in split_names(given))}
    return dict(given) if isinstance(given, Mapping) else {}


def _for_variable(given: Any, variable: str) -> Any:
    return own.get(variable) if (own := _by_variable(given)) else given


def _factor(given: Any) -> float | None:
    if given is None:
        return None
    top, slash, bottom = str(given).partition("/")
    try:
        factor = float(top) / (float(bottom) if slash else 1)
    except (ValueError, ZeroDivisionError):
        factor = math.nan
    if not math.isfinite(factor) or not factor:
        raise ValueError(f"--forecast-scale must be a number other than 0, such as 255 or 1/255, not {given!r}.")
    return factor


def _require_kind(option: str, value: Any, annotation: Any) -> None:
    if value is not None and (choices := _choices(annotation)) and value not in choices:
        raise ValueError(f"Unknown {option} {value!r}. Choose from {', '.join(choices)}.")
    if (
        value is not None
        and int in get_args(annotation)
        and not (isinstance(value, numbers.Integral) and int(value) >= 1)
    ):
        raise ValueError(f"{option} must be a whole number of at least 1, not {value!r}.")
