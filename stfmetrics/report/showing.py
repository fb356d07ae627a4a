"""`stf.plot`, `stf.table` and `stf.scorecard`. Each imports its libraries only when it is called."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from stfmetrics._extras import require_extra
from stfmetrics.results.result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas.io.formats.style import Styler
    from xarray import Dataset


def plot(
    results: "Result | Mapping[str, Result] | Dataset",
    keys: str | Sequence[str] | None = None,
    *,
    ax: Any = None,
    along: str | None = None,
    baseline: str | None = None,
    units: str | None = None,
    lead_unit: str | None = None,
    **labels: Any,
) -> "Figure":
    """Draw scores by lead, with a line for each model, and return the matplotlib figure.

    Seven groups or more, such as months, become a heat map. A `per_cell` score becomes a map, and a spectrum or a
    histogram is drawn along its own axis. Maps and those curves are over all leads, unless `lead` picks one.

    Args:
        results: A dict of model name to result, or one result, or the dataset of `to_xarray()` or of a scores.nc.
        keys: The scores to draw. By default, all.
        ax: Matplotlib axes to draw on, or a list with one for each plot. By default a new figure is made.
        along: The axis along x, such as "threshold", in place of the lead.
        baseline: A model's name. Each other model is then drawn less this one, with the paired interval.
        units: The unit of the data, for metrics that were built without one.
        lead_unit: The unit of the lead labels, such as "minutes".
        **labels: A label, or a list of labels, along any axis, such as `threshold=1` or `lead="overall"`.
    """
    with require_extra("cli"):
        from stfmetrics.report.plotting import plot_scores

    return plot_scores(results, keys, labels, ax=ax, along=along, baseline=baseline, units=units, lead_unit=lead_unit)


def table(
    results: Result | Mapping[str, Result],
    keys: str | Sequence[str] | None = None,
    *,
    baseline: str | None = None,
    units: str | None = None,
    decimals: int | None = None,
    intervals: bool = False,
    transpose: bool = False,
    **labels: Any,
) -> "Styler":
    """A pandas Styler with a row for each score and a column for each model. Its `data` has the numbers.

    The values are over all leads, unless `lead` picks some. The best are bold: with a bootstrap, all that the paired
    interval cannot tell from the best, and without one, all that tie as printed. It shows in a notebook, and has
    `to_latex()`, `to_html()` and `to_string()`.

    Args:
        results: A dict of model name to result, of the same scores, samples and cells. Or one result.
        keys: The scores to list. By default, all but maps and curves.
        baseline: A model's name. It adds each other model's gain in percent, starred where that is significant.
        units: The unit of the data, for metrics that were built without one.
        decimals: The digits after the point. By default a value has four significant digits.
        intervals: Print each value's 95% interval after it.
        transpose: Give each model a row, and each score a column.
        **labels: A label, or a list of labels, along any axis, such as `threshold=1` or `lead=[6, 12]`.
    """
    with require_extra("cli"):
        from stfmetrics.report.styled import score_table

    return score_table(
        results,
        keys,
        labels,
        baseline=baseline,
        units=units,
        decimals=decimals,
        intervals=intervals,
        transpose=transpose,
    )


def scorecard(
    results: Mapping[str, Result],
    keys: str | Sequence[str] | None = None,
    *,
    baseline: str | None = None,
    ax: Any = None,
    lead_unit: str | None = None,
    **labels: Any,
) -> "Figure":
    """Draw scores by leads, coloured by each model's gain on a baseline, and return the matplotlib figure.

    The gain is `stf.skill` in percent. With a bootstrap, a triangle marks where the paired 95% interval excludes 0.

    Args:
        results: A dict of model name to result, of the same scores, samples and cells.
        keys: The scores to draw. By default, all that rank models.
        baseline: A model's name. By default "persistence", else "climatology", else the first.
        ax: Matplotlib axes to draw on, or a list with one for each other model. By default a new figure is made.
        lead_unit: The unit of the lead labels, such as "hours".
        **labels: A label, or a list of labels, along any axis, such as `region="europe"`.
    """
    with require_extra("cli"):
        from stfmetrics.report.scorecards import draw_scorecard

    return draw_scorecard(results, keys, labels, baseline=baseline, ax=ax, lead_unit=lead_unit)
