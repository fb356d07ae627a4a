"""A result in a few lines of text, and as a table in a notebook."""

import html

from stfmetrics.report.labels import joined, number_text, unit_of, unit_text
from stfmetrics.results.result import Result, Score

_MOST_KEYS = 16
_MOST_VALUES = 6
_MOST_ROWS = 60


def result_text(result: Result) -> str:
    shown = list(result.scores.items())[:_MOST_KEYS]
    width = max((len(key) for key, _ in shown), default=0)
    lines = [f"{_heading(result)}. Over all leads:", *(f"  {key:<{width}}  {_values(score)}" for key, score in shown)]
    return "\n".join(lines + [f"  and {len(result.scores) - len(shown)} more"] * (len(result.scores) > len(shown)))


def result_html(result: Result) -> str | None:
    """None, so that a notebook shows the text, if there is no table or nothing to make it with."""
    tabular = [key for key, score in result.scores.items() if not score.is_curve and not score.is_map]
    try:
        from stfmetrics.report.styled import score_table
    except ImportError:
        return None
    if not sum(result.scores[key].overall.numel() for key in tabular):
        return None
    styler = score_table({"all leads": result}, tabular, {}, intervals=True, most_rows=_MOST_ROWS)
    notes = [_heading(result)]
    if len(styler.index) == _MOST_ROWS:
        notes.append(f"At most {_MOST_ROWS} rows are shown, and stf.table gives them all")
    if others := [key for key in result.scores if key not in tabular]:
        notes.append(f"plot() draws {', '.join(others)}")
    return styler.to_html(caption=html.escape(". ".join(notes) + "."))


def _heading(result: Result) -> str:
    scores = result.scores.values()
    leads = max((len(score.axes.get("lead", ())) for score in scores), default=0)
    draws = max((len(score.resampled(True)) for score in scores if score.replicates), default=0)
    preset = f"preset {result.preset['preset']}" if "preset" in result.preset else ""
    return "Result: " + joined(preset, f"{leads} lead{'s' * (leads != 1)}", f"{draws} replicates" * bool(draws))


def _values(score: Score) -> str:
    axes = ", ".join(
        f"{axis}: {len(labels)}" for axis, labels in score.axes.items() if axis != "lead" and labels != (0,)
    )
    unit, is_short = unit_of(score, None), score.overall.numel() <= _MOST_VALUES
    numbers = " ".join(map(number_text, score.overall.flatten().tolist())) if is_short else ""
    return " ".join(filter(None, [numbers, unit_text(unit) if isinstance(unit, str) else "", axes and f"({axes})"]))
