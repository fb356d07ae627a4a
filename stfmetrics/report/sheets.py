"""Cuts a long table into sheets, of which a page shows the first and folds the rest away."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from stfmetrics.core.options import Label, Labels
from stfmetrics.report.labels import joined, place_text
from stfmetrics.report.thinning import spread

_ROWS_OF_ONE_SHEET = 40
_MOST_ROWS_OF_A_SHEET = 120
_MOST_ROWS = 400


class _Row(Protocol):
    @property
    def key(self) -> str: ...
    @property
    def place(self) -> str: ...
    @property
    def labels(self) -> Mapping[str, Label]: ...


Row = TypeVar("Row", bound=_Row)


@dataclass(frozen=True)
class Sheet(Generic[Row]):
    #: Empty if the sheet is the whole table.
    title: str
    #: Each row, with the key if it is the first of its key and the title lacks it, and the rest of its name.
    rows: list[tuple[str, str, Row]]
    is_open: bool


def sheets_of(rows: Sequence[Row], axes: Mapping[str, Mapping[str, Labels]], open_rows: int) -> list[Sheet[Row]]:
    """`axes` has those of each key. If there are too many rows, the keys take turns, and later sheets are left out."""
    by_key = {key: list(own) for key, own in itertools.groupby(rows, lambda row: row.key)}
    if len(rows) <= _ROWS_OF_ONE_SHEET:
        named = [(key * (row is own[0]), row.place, row) for key, own in by_key.items() for row in own]
        return [Sheet("", named, True)] * bool(rows)
    turns = itertools.zip_longest(*(_split(key, own, axes[key]).items() for key, own in by_key.items()))
    sheets, count = list[Sheet[Row]](), 0
    for title, own in filter(None, itertools.chain.from_iterable(turns)):
        kept = [own[position] for position in spread(len(own), _MOST_ROWS_OF_A_SHEET)]
        if count + len(kept) > _MOST_ROWS:
            break
        sheets.append(Sheet(title, kept, is_open=not sheets or count + len(kept) <= open_rows))
        count += len(kept)
    return sheets


def _split(key: str, rows: list[Row], axes: Mapping[str, Labels]) -> dict[str, list[tuple[str, str, Row]]]:
    """By title. A key with many rows gets a sheet for each place along all but its longest axis."""
    if len(rows) <= _ROWS_OF_ONE_SHEET:
        return {key: [("", row.place, row) for row in rows]}
    longest = max((axis for axis in axes if axis != "lead"), key=lambda axis: len(axes[axis]))
    found: dict[str, list[tuple[str, str, Row]]] = {}
    for row in rows:
        outer = {axis: label for axis, label in row.labels.items() if axis != longest}
        name = place_text({longest: row.labels[longest]}, axes)
        found.setdefault(joined(key, place_text(outer, axes)), []).append(("", name, row))
    return found
