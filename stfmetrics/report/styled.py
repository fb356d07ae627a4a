"""A table of scores as a pandas Styler, whose names stay text in HTML and in LaTeX."""

import html
import itertools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import pandas as pd
from pandas.io.formats.style import Styler

from stfmetrics.core import options
from stfmetrics.report.labels import gain_text, number_text
from stfmetrics.report.lineup import Keys, Lineup, Results
from stfmetrics.report.tables import rows_of, without_empty

_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    # After the end of a row, a bracket or a star would be read as part of that command.
    | {sign: f"{{{sign}}}" for sign in "[]*"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "\n": " "}
    | {raised: f"\\textsuperscript{{{sign}}}" for raised, sign in zip("⁻¹²³", "-123", strict=True)}
)
# A Styler formats its cells in one way for every output, so the formatters ask which one is being written.
_escape: ContextVar[Callable[[str], str]] = ContextVar("escape", default=html.escape)


def _as_text(label: object) -> str:
    return _escape.get()(str(label))


@contextmanager
def _escaping(escape: Callable[[str], str]) -> Iterator[None]:
    token = _escape.set(escape)
    try:
        yield
    finally:
        _escape.reset(token)


class ScoreStyler(Styler):
    def to_latex(self, buf: Any = None, **options: Any) -> Any:
        """As pandas', with the best values in bold and, by default, the rules of the booktabs package."""
        defaults = {"convert_css": True, "hrules": True, "column_format": "l" + "r" * len(self.columns)}
        if options.get("siunitx"):
            del defaults["column_format"]
        with _escaping(lambda text: text.translate(_LATEX)):
            return super().to_latex(buf, **defaults | options)

    def to_string(self, buf: Any = None, **options: Any) -> Any:
        """As pandas', but with aligned columns, unless it is given a `delimiter` or writes to a file."""
        with _escaping(lambda text: " ".join(text.splitlines())):
            if buf is not None or "delimiter" in options:
                return super().to_string(buf, **options)
            rows = [line.split("\0") for line in super().to_string(delimiter="\0", **options).splitlines()]
        first, *widths = (max(map(len, column)) for column in itertools.zip_longest(*rows, fillvalue=""))
        return "\n".join("  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows)

    __str__ = to_string


def score_table(
    results: Results,
    keys: Keys,
    labels: Mapping[str, Any],
    *,
    baseline: str | None = None,
    units: str | None = None,
    decimals: int | None = None,
    intervals: bool = False,
    transpose: bool = False,
    most_rows: int | None = None,
) -> ScoreStyler:
    decimals = None if decimals is None else options.count(decimals, "decimals", least=0)
    lineup = Lineup.compared(results, keys, units)
    estimates = [lineup.picked(key, labels, overall=True) for key in lineup.keys_with(labels)]
    # A curve gets rows when it is asked for by name.
    estimates = [one for one in estimates if one.is_tabular or (keys is not None and not one.cells)]
    if not estimates:
        raise ValueError(f"Maps and curves, as {', '.join(lineup.keys)}, make no table. Draw them with `stf.plot`.")
    models = estimates[0].models
    # By row and column: a number, and what is printed after it.
    numbers: dict[str, dict[str, float]] = {}
    notes: dict[tuple[str, str], str] = {}
    bold: set[tuple[str, str]] = set()
    for estimate in estimates:
        rows = list(rows_of(estimate, decimals))
        for row in without_empty(rows):
            if row.label in numbers:
                raise ValueError(f"Two rows would be called {row.label!r}. Give the labels names that differ.")
            numbers[row.label] = dict(row.values)
            bold |= {(row.label, model) for model in row.best}
            if intervals:
                notes |= {(row.label, model): f" ({row.interval_text(model, decimals)})" for model in row.intervals}
        if baseline is not None and estimate.is_ranked:
            found = lineup.picked(estimate.key, labels, overall=True, baseline=baseline)
            gains, sure = found.flat("gain"), found.flat("tested") & (found.flat("sign") != 0)
            for (position, model), (place, row) in itertools.product(enumerate(found.models), enumerate(rows)):
                if row.label in numbers:
                    numbers[row.label][column := f"{model} vs {baseline} (%)"] = gains[position, place]
                    notes[row.label, column] = "*" * int(sure[position, place])
    frame = pd.DataFrame.from_dict(numbers, "index", float).reindex(list(numbers)[:most_rows])
    weights = pd.DataFrame(
        [["font-weight: bold" * ((row, column) in bold) for column in frame] for row in frame.index],
        frame.index,
        frame.columns,
    )
    styler = ScoreStyler(frame.T if transpose else frame, cell_ids=False)
    styler.apply(lambda _: weights.T if transpose else weights, axis=None)
    styler.format_index(_as_text, axis=0).format_index(_as_text, axis=1)
    alike: dict[tuple[str, str], list[str]] = {}
    for row, column in itertools.product(frame.index, frame.columns):
        alike.setdefault((column, notes.get((row, column), "")), []).append(row)
    for (column, note), names in alike.items():
        text = partial(number_text, decimals=decimals) if column in models else partial(gain_text, most=999)
        styler.format(partial(_cell, text, note), ([column], names) if transpose else (names, [column]))
    return styler


def _cell(text: Callable[[float], str], note: str, value: float) -> str:
    return _as_text(text(value)) + note
