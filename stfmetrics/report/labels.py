"""The wording of units, labels and numbers, which tables, plots and files share."""

import math
import re
from collections.abc import Mapping

from stfmetrics.core.options import Label, Labels
from stfmetrics.results.result import Score

#: The level of every interval in files, tables and plots.
LEVEL = 0.95
#: The label of the value over all leads.
OVERALL = "overall"


def unit_of(score: Score, fallback: str | None) -> str | tuple[str, ...]:
    """The score's unit, or one for each channel if they differ. It is empty if it is unknown, or if there is none."""
    given = score.data_units
    each = tuple(_derived(score.unit, one or fallback) for one in (given if isinstance(given, tuple) else [given]))
    return each if len(set(each)) > 1 else next(iter(each), "")


def _derived(pattern: str, data_unit: str | None) -> str:
    if "{data}" not in pattern:
        return pattern
    if data_unit == "1":
        return data_unit
    return pattern.replace("{data}", data_unit) if data_unit else ""


def unit_text(unit: str | None) -> str:
    """A unit as a reader writes it, where files keep it in ASCII."""
    if not unit or unit == "1":
        return ""
    text = re.sub(r"(?<=[a-zA-Z)])(\^|\*\*)?(-?[123])(?![\w.])", lambda found: found[2].translate(_RAISED), unit)
    return re.sub(r"^\(([a-zA-Z]+)\)²", r"\1²", text)


_RAISED = str.maketrans("-123", "⁻¹²³")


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


def lead_text(leads: str, unit: str | None) -> str:
    """One lead or several, as in "1 day", "5 to 20 minutes" or "lead 3"."""
    if not unit:
        return f"lead{'s' * (' to ' in leads or ', ' in leads)} {leads}"
    return f"{leads} {unit.removesuffix('s') if leads == '1' and len(unit) > 3 else unit}"


def joined(*parts: str) -> str:
    return ", ".join(filter(None, parts))


def number_text(value: float, decimals: int | None = None) -> str:
    """To four significant digits, or to so many decimals."""
    if math.isnan(value):
        return "n/a"
    if decimals is not None:
        return f"{value:z,.{decimals}f}"
    return f"{value:,.0f}" if 999.95 <= abs(value) < 1e9 else f"{value:#.4g}" if value else "0"


def gain_text(gain: float, most: float = 99) -> str:
    """A gain in percent. Beside a baseline that is nearly perfect, a loss has no bound and its size means little."""
    if math.isnan(gain):
        return ""
    if not -most - 0.5 < gain < most + 1.5:
        return f">{most + 1}" if gain > 0 else f"<-{most}"
    return f"{gain:z.{int(abs(gain) < 9.95)}f}"
