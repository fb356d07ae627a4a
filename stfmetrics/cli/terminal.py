"""What the commands print. Names from files go through `Text`, so that none is read as markup."""

import itertools
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

from stfmetrics import presets
from stfmetrics.report.tables import summary_rows, without_empty
from stfmetrics.results.result import Result
from stfmetrics.scoring.needs import PRESET_NAMES, preset_options

T = TypeVar("T")
# A log file has no width to fit, and a cut number would mislead.
_LOG_WIDTH = 1000
_MOST_ROWS_FOR_A_KEY = 24


def _console(stderr: bool = False) -> Console:
    console = Console(stderr=stderr, soft_wrap=True)
    if not console.is_terminal:
        console.width = _LOG_WIDTH
    return console


def show_facts(facts: Mapping[str, str]) -> None:
    console = _console()
    for heading, text in facts.items():
        console.print(Text.assemble((f"{heading}: ", "bold"), text))


def show_warnings(messages: Sequence[str]) -> None:
    for message in messages:
        _console(stderr=True).print(Text.assemble(("Warning: ", "yellow"), message))


def show_command(arguments: Sequence[str]) -> None:
    show_facts({"Running": shlex.join(["stfmetrics", *arguments])})


def show_scores(results: Mapping[str, Result], units: str | None) -> None:
    defined = without_empty(summary_rows(results, units=units))
    by_key = itertools.groupby(defined, lambda row: row.key)
    rows = [row for _, own in by_key for row in itertools.islice(own, _MOST_ROWS_FOR_A_KEY)]
    notes = ["* best, or tied with it"] * any(row.best for row in rows)
    notes += [f"{len(rows)} of {len(defined)} rows: --out DIR writes them all"] * (len(rows) < len(defined))
    table = Table(caption="\n".join(notes), caption_justify="left")
    table.add_column("all leads", overflow="fold")
    for model in results:
        table.add_column(Text(model), justify="right", overflow="fold")
    for row in rows:
        cells = [
            Text.assemble(
                (f"* {row.value_text(model)}", "bold") if model in row.best else row.value_text(model),
                (f" ({row.interval_text(model)})", "dim") if model in row.intervals else "",
            )
            for model in results
        ]
        table.add_row(Text(row.label), *cells)
    _console().print(table, soft_wrap=False)


def show_presets() -> None:
    for name in PRESET_NAMES:
        options = ", ".join(f"{key}={value}".replace(" ", "") for key, value in preset_options(name).items())
        summary = (getattr(presets, name.replace("-", "_")).__doc__ or "").partition("\n")[0].replace("`", "")
        show_facts({name: summary} | ({"  --set": options} if options else {}))
    common = "only=KEY,KEY, per_channel, channels, select, units, denormalize, land_mask=FILE, mask=FILE, seed"
    show_facts({"Every preset": common})


def with_progress(items: Sequence[T], task: str) -> Iterator[T]:
    """Go through the items, with a progress bar if someone is watching."""
    console = _console(stderr=True)
    if len(items) < 2 or not console.is_terminal:
        yield from items
        return
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    with Progress(*columns, console=console, transient=True) as progress:
        yield from progress.track(items, description=task)
