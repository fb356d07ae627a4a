"""Brings the truth, the forecasts and the climatology to one unit, and refuses values that cannot be in it."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stfmetrics.files.notes import Notes
from stfmetrics.files.source import Source
from stfmetrics.files.units import Conversion, conversion, over_period, spelled

_PERCENT_LIKE_MEAN = 1.5
# The usual codes for no data, where nothing else comes near them, and the size of the usual fill values.
_CODES = (-99.9, -99.99, -999, -999.9, -999.99, -9999, -9999.9, -99999, -999999, 9999, 9999.9, 99999)
_HUGE = 9e19
#: What a quantity can be, in a unit. Packing leaves rain a little under 0, and NSIDC's first flag is 1.004.
_POSSIBLE = {
    "a rain rate": ("mm/h", -0.1, 5000),
    "an amount of rain": ("mm", -0.1, 60000),
    "a concentration": ("1", -0.05, 1.002),
    "a temperature": ("K", -273.15, 9000),
}


@dataclass(frozen=True)
class Scale:
    """The truth's own units, and those in which everything is scored. None is unknown."""

    truth: Source
    own: str | None
    scored: str | None

    @property
    def change(self) -> Conversion:
        return self.truth.conversions[0]


def period_seconds(source: Source) -> float | None:
    """The length of its periods, if it gives them and they are all the same."""
    table = source.timeline.table
    lengths = (table.before + table.after).unique() if "before" in table else []
    return lengths[0].total_seconds() if len(lengths) == 1 else None


def is_rain_rate(truth: Source, given: str | None) -> bool:
    """Or an amount with a period. A speed converts to mm/h too, so what is not in mm or kg must be called rain."""
    units, seconds = given or truth.units or "", 1 if truth.timeline.has("before") else None
    is_usual = re.match(r"mm|millimet|kg|in\b|inch", spelled(units), re.IGNORECASE) or _is_called_rain(truth)
    return bool(units and is_usual and over_period(units, "mm/h", seconds))


def _names(source: Source) -> str:
    attrs = source.sample.variable.attrs
    return f"{source.sample.name} {attrs.get('standard_name', '')} {attrs.get('long_name', '')}".lower()


def _is_called_rain(source: Source) -> bool:
    return bool(re.search(r"precip(?!itable)|(?<![a-z])rain", _names(source)))


def scale_truth(truth: Source, given: str | None, wanted: str | None, notes: Notes) -> Scale:
    """Convert the truth to the units that the preset wants. `given` replaces the units in its files."""
    own = given or truth.units
    scored = wanted or own

    def find(units: str | None, seconds: float | None, path: str) -> Conversion:
        units = given or units
        if (change := over_period(units, scored, seconds) if units and scored else Conversion()) is None:
            fixes = ["If that is not what its numbers are, say so with --truth-units."]
            if over_period(units or "", scored or "", 1):
                fixes = ["Give the period of its amounts with --truth-units, as in 'mm/(5 min)'."]
            fixes += ["For another quantity, give the nowcast preset --set thresholds=A,B."] * (wanted == "mm/h")
            fix = " ".join(fixes) if wanted else "Narrow the pattern."
            raise ValueError(f"{path} is in {units!r}, which cannot be converted to {scored!r}. {fix}")
        return change

    truth.convert(find)
    if truth.conversions[0] != Conversion():
        notes.facts["Truth's units"] = f"converted from {own} to {scored}"
    elif wanted and not own:
        notes.facts["Truth's units"] = f"not given, and taken to be {wanted} (--truth-units)"
    return Scale(truth, own, scored)


def scale_forecast(source: Source, name: str, scale: Scale, factor: float | None, notes: Notes) -> None:
    """`factor` takes the forecast to the truth's own units, whatever its files say."""
    heading = f"Units of {name}"
    if factor is not None:
        source.convert(lambda *_: Conversion(factor).then(_one_change(scale, source)))
        notes.facts[heading] = f"multiplied by {factor:g} to give the truth's"
    elif source.units and scale.scored:
        if _convert(source, scale, "Convert it, or pass --forecast-scale with the factor to the truth's units."):
            notes.facts[heading] = f"converted from {source.units} to {scale.scored}"
    elif scale.change != Conversion():
        raise ValueError(
            f"{source.location} has no units, so it may be in {scale.own!r}, like the truth, or in {scale.scored!r}. "
            f"Pass --forecast-scale 1 for the first, or --forecast-scale {1 / scale.change.scale:g} for the second."
        )
    else:
        _require_like_bytes(source, scale.truth)
        if source.units or scale.own:
            notes.facts[heading] = "taken to be the truth's, since only one of the two gives units"


def scale_climatology(source: Source, scale: Scale) -> None:
    if source.units and scale.scored:
        _convert(source, scale, "Convert the climatology first.")
    else:
        source.convert(lambda *_: _one_change(scale, source))


def _one_change(scale: Scale, source: Source) -> Conversion:
    if len(set(scale.truth.conversions)) > 1:
        raise ValueError(f"The truth's frames differ in unit or period, so {source.location} needs units of its own.")
    return scale.change


def _convert(source: Source, scale: Scale, fix: str) -> bool:
    """Convert each file by its own units, and say whether that changes anything."""
    truth, line = scale.truth, source.timeline
    steps = line.table.sort_values("lead").groupby("start").lead.diff() if line.has("start", "lead") else None
    # A forecast without bounds shares the truth's period, if its own frames are that far apart.
    borrowed = period_seconds(truth)
    if steps is not None and steps.dtype.kind == "m" and (steps.dropna().dt.total_seconds() != borrowed).any():
        borrowed = None

    def find(units: str | None, seconds: float | None, path: str) -> Conversion:
        change = over_period(units or "", scale.scored or "", seconds or borrowed)
        if units == truth.units != scale.own and change != scale.change:
            if change is not None:
                raise ValueError(f"--truth-units corrects {units!r}, which {path} also has. {fix}")
            change = scale.change
        if change is None:
            if over_period(units or "", scale.scored or "", 1):
                raise ValueError(
                    f"{path} is in {units!r}, which cannot be converted to {scale.scored!r} without knowing the period "
                    "of its amounts. Give its times `bounds`, or units such as 'mm/(5 min)'."
                )
            # No factor takes a temperature or a logarithm to another scale.
            is_curved = re.search(r"^K |deg|dB|K$", f"{spelled(units or '')} {spelled(scale.scored or '')}")
            other = "Convert it, or correct the truth's units with --truth-units." if is_curved else fix
            raise ValueError(f"{path} is in {units!r}, which cannot be converted to {scale.scored!r}. {other}")
        return change

    source.convert(find)
    if offset := source.conversions[0].offset:
        gap = typical_value(source) - typical_value(truth)
        if abs(gap - offset) < abs(gap):
            raise ValueError(
                f"{source.location} is in {source.units!r} and the truth in {scale.scored!r}, but their values are "
                f"close without the offset of {offset:g}, as those of anomalies are. {fix}"
            )
    return any(change != Conversion() for change in source.conversions)


def holds_bytes(source: Source) -> bool:
    variable = source.sample.variable
    return variable.dtype == np.uint8 and "scale_factor" not in variable.attrs


def _require_like_bytes(forecast: Source, truth: Source) -> None:
    """Refuse bytes against fractions, which files without units often are."""
    if holds_bytes(forecast) == holds_bytes(truth):
        return
    as_bytes, other = (truth, forecast) if holds_bytes(truth) else (forecast, truth)
    if _highest(other) <= 2 and _highest(as_bytes) > 20:
        raise ValueError(
            f"{as_bytes.location} holds bytes, and {other.location} seems to run from 0 to 1. Pass --forecast-scale "
            f"{'255' if as_bytes is truth else '1/255'}, or --forecast-scale 1 to score them as they are."
        )


def require_fraction(forecast: Source, cells: np.ndarray | None) -> None:
    """Refuse percent on the scored cells. Some sea-ice scores take any values, and would not notice."""
    if not forecast.units and (mean := typical_value(forecast, cells)) > _PERCENT_LIKE_MEAN:
        raise ValueError(
            f"{forecast.location} has no units and a mean of {mean:.3g}, which looks like percent. "
            "Pass --forecast-scale 1/100, or --forecast-scale 1 to score it as it is."
        )


class Possible:
    """Refuses a truth with values that its quantity cannot have, which are codes that the file does not declare.

    Args:
        preset_units: The units that the preset scores in, which say what the quantity is.
        cells: Those that are scored.
    """

    def __init__(self, scale: Scale, preset_units: str | None, cells: np.ndarray | None) -> None:
        self._truth, self._cells, self._units = scale.truth, cells, scale.scored
        self._what, self._low, self._high = "", -_HUGE, _HUGE
        attrs, units = scale.truth.sample.variable.attrs, spelled(scale.scored or "")
        fitting = []
        if preset_units:
            fitting = ["a rain rate" if preset_units == "mm/h" else "a concentration"]
        elif units in ("K", "degC", "degF"):
            fitting = ["a temperature"]
        elif not re.search(r"anom|diff|change|bias|error|tendency|evap|minus|\blog|index", _names(scale.truth)):
            fitting = ["a rain rate", "an amount of rain"] * (_is_called_rain(scale.truth) or units == "mm/h")
            fitting += ["a concentration"] * (attrs.get("standard_name") == "sea_ice_area_fraction")
        for what in fitting if units else ():
            usual, *ends = _POSSIBLE[what]
            if change := conversion(usual, units):
                self._what, (self._low, self._high) = what, (end * change.scale + change.offset for end in ends)
                break

    def __call__(self, frames: np.ndarray, values: np.ndarray) -> None:
        """Check frames that were just read."""
        if not self._impossible(values, frames[0]):
            return
        for frame, one in zip(frames, values, strict=True):
            if found := self._impossible(one if self._cells is None else one[..., self._cells], frame):
                path, stored = self._truth.path_of(self._truth.owners(frame)), self._truth.decoder(frame).as_in_file
                fix = f"If it is a code for no data, pass --missing-value={stored(found[0]):.10g}."
                if self._what == "a concentration":
                    fix = f"If it is in percent, pass --truth-units %. {fix} For land, pass --set land_mask=FILE."
                why = f"which {self._what} cannot be" if self._what else "far from its other values"
                raise ValueError(
                    f"{path} holds {found[0]:.7g} {self._units or ''}".rstrip() + f", {why}. "
                    f"{fix} If it is real, pass --valid-range ignore."
                )

    def _impossible(self, values: np.ndarray, frame: int) -> list[float]:
        if not values.size:
            return []
        ends = [float(reduce(values, None)) for reduce in (np.fmin.reduce, np.fmax.reduce)]
        stored = self._truth.decoder(frame).as_in_file

        def is_code(end: float) -> bool:
            if not end or stored(end) not in _CODES:
                return False
            shares = values / end
            return not ((shares > 0.5) & (values != end)).any()

        return [end for end in ends if math.isfinite(end) and (not self._low <= end <= self._high or is_code(end))]


def _sample(source: Source, cells: np.ndarray | None) -> Sequence[np.ndarray]:
    """The known values of the first, the middle and the last frame, on some cells or all."""
    frames = source.timeline.table.index if len(source.timeline.table) else range(source.first_frames[-1])
    picked = (source.read(np.array([frames[place]])) for place in (0, len(frames) // 2, -1))
    return [values[np.isfinite(values) & (True if cells is None else cells)] for values in picked]


def _highest(source: Source) -> float:
    return max(float(values.max(initial=0)) for values in _sample(source, None))


def typical_value(source: Source, cells: np.ndarray | None = None) -> float:
    """The mean of a few frames."""
    sample = _sample(source, cells)
    return sum(float(values.sum(dtype=float)) for values in sample) / max(sum(map(len, sample)), 1)
