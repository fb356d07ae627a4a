"""Writes scores.md from the scores' docstrings. Run `python -m docs.score_table` in the repository's root."""

import inspect
import re
from pathlib import Path

import stfmetrics as stf
from tests.catalogue import exported_metrics

PAGE = Path(__file__).with_name("scores.md")
HEAD = """\
<!-- Made from the docstrings by `python -m docs.score_table`. Edit those, not this page. -->

# Every score

p is the forecast and t the truth. Of an event, h counts the hits, m the misses, f the false alarms, r the correct
negatives and n all four. An ensemble has M members x_i. The unit "data" is that of the inputs.
The source is the paper or the code whose definition a score follows, and "standard" marks a common formula.
`help(stf.SSIM)` gives a score's own options, and [another page](options.md#options-of-every-metric) the common ones.

| Score | Formula | Unit | Range | Source |
|---|---|---|---|---|
"""
SUMMARY = re.compile(r"(?P<name>[^:]+): (?P<formula>.+)\. (?P<range>[^.]+)\.")


def row(metric: type) -> str:
    summary, *paragraphs = (" ".join(text.split()) for text in inspect.cleandoc(metric.__doc__ or "").split("\n\n"))
    if not (parts := SUMMARY.fullmatch(summary)):
        raise ValueError(f"The docstring of {metric.__name__} must start 'Name: formula. Range; perfect.'")
    notes = [text for text in paragraphs if not text.startswith(("Args:", "Source:", ">>>"))]
    sources = [text.removeprefix("Source: ").removesuffix(".") for text in paragraphs if text.startswith("Source:")]
    domain = "" if metric.__name__ in stf.__all__ else metric.__module__.split(".")[1] + "."
    cells = [
        f"`{domain}{metric.__name__}`",
        " ".join([f"**{parts['name']}**: {parts['formula']}.", *notes]),
        metric.unit.replace("({data})", "data").replace("{data}", "data"),
        parts["range"],
        "; ".join(sources) or ("icenet-mp" if metric.__name__.endswith("PerForecastDay") else "standard"),
    ]
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |\n"


def page() -> str:
    """The general scores by family, and then each domain's."""
    metrics = sorted(exported_metrics(), key=lambda cls: (cls.__name__ not in stf.__all__, cls.__module__))
    return HEAD + "".join(map(row, metrics))


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
