"""The wording of units, labels and numbers, which tables, plots and files share."""

import math
import re
from collections.abc import Mapping

from stfmetrics.core.options import Label, Labels
from stfmetrics.results.result import Score

#: The level of every interval in files, tables and plots.
LEVEL = 0.95


def unit_of(score: Score, units: str | None) -> str:
    """The score's unit. It is empty if the score has none, or needs the data's unit and that is unknown."""
    if "{data}" not in score.unit:
        return score.unit
    if units == "1":
        return units
    return score.unit.replace("{data}", units) if units else ""


def unit_text(unit: str | None) -> str:
    """A unit as a reader writes it, where files keep it in ASCII."""
    if not unit or unit == "1":
        return ""
    return re.sub(r"^\((\w+)\)\^2$", r"\1²", unit).replace("^2", "²").replace("km2", "km²")


def with_unit(name: str, unit: str | None) -> str:
    return f"{name} ({text})" if (text := unit_text(unit)) else name


def label_text(label: Label) -> str:
    return f"{label:g}" if isinstance(label, float) else str(label)


def place_text(place: Mapping[str, Label], axes: Mapping[str, Labels]) -> str:
    """A position along some axes, as in "north, threshold 0.1". A name speaks for itself, and a number does not."""
    return ", ".join(
        label if isinstance(label, str) else f"{axis} {label_text(label)}"
        for axis, label in place.items()
        # The one channel of single-channel data needs no mention.
        if (axis, axes[axis]) != ("channel", (0,))
    )


def number_text(value: float) -> str:
    if math.isnan(value):
        return "n/a"
    return f"{value:,.0f}" if 999.95 <= abs(value) < 1e9 else f"{value:#.4g}" if value else "0"
