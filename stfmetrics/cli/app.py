"""The commands. Each imports what it needs when it runs."""

import inspect
from pathlib import Path
from typing import Annotated, Any

import typer

from stfmetrics.cli.request import Request

app = typer.Typer(
    help="Score spatiotemporal forecasts for each lead time.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def score(**options: Any) -> None:
    from stfmetrics.cli.scoring import score_files

    score_files(Request(**options))


# The options are declared once, as the fields of `Request`.
score.__signature__ = inspect.signature(Request)  # type: ignore[attr-defined]
app.command(help=Request.__doc__)(score)


@app.command()
def merge(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="The --out folders of the jobs.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the joined scores and report.")],
    partial: Annotated[bool, typer.Option("--partial", help="Go on although some shards are missing.")] = False,
) -> None:
    """Join runs that scored different starts, such as the jobs of an array."""
    from stfmetrics.cli.merging import merge_runs
    from stfmetrics.cli.output import publish
    from stfmetrics.cli.terminal import show_facts

    run = merge_runs(folders, partial)
    show_facts(run.facts)
    publish(run, out)


@app.command()
def demo(out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write to.")] = Path("demo")) -> None:
    """Make up some radar forecasts, score them, and write a report."""
    from stfmetrics.cli.demo import write_demo_files
    from stfmetrics.cli.terminal import show_command

    arguments = write_demo_files(out)
    show_command(arguments)
    app(arguments, prog_name="stfmetrics")


@app.command("list")
def list_presets() -> None:
    """Show the presets, with their scores and the options that --set takes."""
    from stfmetrics.cli.terminal import show_presets

    show_presets()
