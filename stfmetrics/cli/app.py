"""The commands."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from stfmetrics.cli import terminal
from stfmetrics.cli.arguments import parse_settings, score_signature
from stfmetrics.cli.demo import write_demo_files
from stfmetrics.cli.ranks import joined
from stfmetrics.cli.wording import in_command_terms
from stfmetrics.files.notes import Notes
from stfmetrics.scoring.merging import merge_runs
from stfmetrics.scoring.request import Request
from stfmetrics.scoring.run import Run, publish
from stfmetrics.scoring.scorer import score_request

app = typer.Typer(
    help="Score spatiotemporal forecasts for each lead time.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def score(**options: Any) -> None:
    request = Request(settings=parse_settings(options.pop("settings")), **options)
    if request.shard and request.out is None:
        raise ValueError("--shard needs --out DIR, to keep the state that `merge` reads.")
    with joined() as team:
        notes = Notes(track=terminal.with_progress, announce=terminal.show_facts) if team.rank == 0 else Notes()
        run = score_request(request, team, notes)
    if team.rank == 0:
        _finish(run, request.out)


score.__signature__ = score_signature()  # type: ignore[attr-defined]
app.command(help=Request.__doc__)(score)


def _finish(run: Run, out: Path | None) -> None:
    run = replace(run, warnings=list(map(in_command_terms, run.warnings)))
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        if out is not None:
            publish(run, out)
        terminal.show_facts(run.coverage())
        terminal.show_scores(run.results, run.units)
    terminal.show_warnings([*run.warnings, *dict.fromkeys(in_command_terms(str(one.message)) for one in caught)])
    terminal.show_facts({"Report": str(out / "report.html") if out else "none. --out DIR writes one."})


@app.command()
def merge(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="The --out folders of the jobs.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the joined scores and report.")],
    partial: Annotated[bool, typer.Option("--partial", help="Go on although some shards are missing.")] = False,
) -> None:
    """Join runs that scored different starts, such as the jobs of an array."""
    run = merge_runs(folders, partial)
    terminal.show_facts(run.facts)
    _finish(run, out)


@app.command()
def demo(out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write to.")] = Path("demo")) -> None:
    """Make up some radar forecasts, score them, and write a report."""
    arguments = write_demo_files(out)
    terminal.show_command(arguments)
    app(arguments, prog_name="stfmetrics")


@app.command("list")
def list_presets() -> None:
    """Show the presets, with their scores and the options that --set takes."""
    terminal.show_presets()
