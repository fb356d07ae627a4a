"""Brings the truth, the forecasts and the climatology to one unit."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from stfmetrics.files.field import Field
from stfmetrics.files.notes import Notes
from stfmetrics.files.units import Conversion, conversion

# NSIDC's first flag is 1.004.
_HIGHEST_FRACTION = 1.002
_PERCENT_LIKE_MEAN = 1.5


@dataclass(frozen=True)
class Scale:
    """The truth's own units, and those in which everything is scored. None is unknown."""

    truth: Field
    own: str | None
    scored: str | None
    change: Conversion


def scale_truth(truth: Field, given: str | None, wanted: str | None, notes: Notes) -> Scale:
    """Convert the truth to the units that the preset wants. `given` replaces the units in its files."""
    own = given or truth.units
    scored = wanted or own
    changes = []
    for part in truth.parts:
        units = given or part.units
        change = conversion(units, scored) if units and scored else Conversion()
        if change is None:
            raise ValueError(
                f"{part.stored.path} is in {units!r}, which cannot be converted to {scored!r}. Say what its numbers "
                "are with --truth-units, as in 'mm/(5 min)', or give the nowcast preset --set thresholds=A,B."
            )
        changes.append(change)
    truth.convert(changes)
    if changes[0] != Conversion():
        notes.facts["Truth's units"] = f"converted from {own} to {scored}"
    elif wanted and not own:
        notes.facts["Truth's units"] = f"not given, and taken to be {wanted} (--truth-units)"
    return Scale(truth, own, scored, changes[0])


def scale_forecast(field: Field, name: str, scale: Scale, factor: float | None, notes: Notes) -> None:
    """`factor` takes the forecast to the truth's own units, whatever its files say."""
    heading = f"Units of {name}"
    if factor is not None:
        field.convert([Conversion(factor).then(scale.change)] * len(field.parts))
        notes.facts[heading] = f"multiplied by {factor:g} to give the truth's"
    elif field.units and scale.scored:
        if _convert(field, scale, "Convert it, or pass --forecast-scale with the factor to the truth's units."):
            notes.facts[heading] = f"converted from {field.units} to {scale.scored}"
    elif scale.change != Conversion():
        raise ValueError(
            f"{field.location} has no units, so it may be in {scale.own!r}, like the truth, or in {scale.scored!r}. "
            f"Pass --forecast-scale 1 for the first, or --forecast-scale {1 / scale.change.scale:g} for the second."
        )
    else:
        _require_like_bytes(field, scale.truth)
        if field.units or scale.own:
            notes.facts[heading] = "taken to be the truth's, since only one of the two gives units"


def scale_climatology(field: Field, scale: Scale) -> None:
    if field.units and scale.scored:
        _convert(field, scale, "Convert the climatology first.")
    else:
        field.convert([scale.change] * len(field.parts))


def _convert(field: Field, scale: Scale, fix: str) -> bool:
    """Convert each file by its own units, and say whether that changes anything."""
    changes = []
    for part in field.parts:
        change = conversion(part.units, scale.scored)
        if part.units == scale.truth.units and change != scale.change:
            if change is not None:
                raise ValueError(f"--truth-units corrects {part.units!r}, which {part.stored.path} also has. {fix}")
            change = scale.change
        if change is None:
            raise ValueError(
                f"{part.stored.path} is in {part.units!r}, which cannot be converted to {scale.scored!r}. {fix}"
            )
        changes.append(change)
    field.convert(changes)
    if offset := changes[0].offset:
        gap = typical_value(field) - typical_value(scale.truth)
        if abs(gap - offset) < abs(gap):
            raise ValueError(
                f"{field.location} is in {field.units!r} and the truth in {scale.scored!r}, but their values are close "
                f"without the offset of {offset:g}, as those of anomalies are. {fix}"
            )
    return any(change != Conversion() for change in changes)


def holds_bytes(field: Field) -> bool:
    return field.parts[0].stored.dtype == np.uint8 and "scale_factor" not in field.parts[0].stored.attrs


def _require_like_bytes(forecast: Field, truth: Field) -> None:
    """Refuse bytes against fractions, which files without units often are."""
    if holds_bytes(forecast) == holds_bytes(truth):
        return
    as_bytes, other = (truth, forecast) if holds_bytes(truth) else (forecast, truth)
    if _highest(other) <= 2 and _highest(as_bytes) > 20:
        raise ValueError(
            f"{as_bytes.location} holds bytes, and {other.location} seems to run from 0 to 1. Pass --forecast-scale "
            f"{'255' if as_bytes is truth else '1/255'}, or --forecast-scale 1 to score them as they are."
        )


def require_fractions(truth: Field, unscaled: Iterable[Field], cells: np.ndarray | None) -> None:
    """Refuse percent and flags on the scored cells. Some sea-ice scores take any values, and would not notice."""
    if (highest := _highest(truth, cells)) > _HIGHEST_FRACTION:
        raise ValueError(
            f"{truth.location} reaches {highest:.4g}, but concentration runs from 0 to 1. If it is in percent, pass "
            "--truth-units %. If those values are flags, list them in `flag_values`, or pass --set land_mask=FILE."
        )
    for field in unscaled:
        if not field.units and (mean := typical_value(field, cells)) > _PERCENT_LIKE_MEAN:
            raise ValueError(
                f"{field.location} has no units and a mean of {mean:.3g}, which looks like percent. "
                "Pass --forecast-scale 1/100, or --forecast-scale 1 to score it as it is."
            )


def _sample(field: Field, cells: np.ndarray | None) -> Sequence[np.ndarray]:
    """The known values of the first, the middle and the last frame, on some cells or all."""
    frames = (field.read(np.array([frame])) for frame in np.linspace(0, field.first_frames[-1] - 1, 3).astype(int))
    return [values[np.isfinite(values) & (True if cells is None else cells)] for values in frames]


def _highest(field: Field, cells: np.ndarray | None = None) -> float:
    return max(float(values.max(initial=0)) for values in _sample(field, cells))


def typical_value(field: Field, cells: np.ndarray | None = None) -> float:
    """The mean of a few frames."""
    sample = _sample(field, cells)
    return sum(float(values.sum(dtype=float)) for values in sample) / max(sum(map(len, sample)), 1)
