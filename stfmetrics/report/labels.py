"""The wording of units and labels, which tables, plots and files share."""

from stfmetrics.core.options import Label
from stfmetrics.core.result import Score

#: The level of every interval in files, tables and plots.
LEVEL = 0.95


def unit_of(score: Score, units: str | None) -> str:
    """The score's unit. It is empty if the score has none, or needs the data's unit and that is unknown."""
    if "{data}" not in score.unit:
        return score.unit
    if units == "1":
        return units
    return score.unit.replace("{data}", units) if units else ""


def with_unit(name: str, unit: str | None) -> str:
    return f"{name} ({unit})" if unit and unit != "1" else name


def label_text(label: Label) -> str:
    return f"{label:g}" if isinstance(label, float) else str(label)
