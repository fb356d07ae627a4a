"""The report as one HTML page, which loads nothing else."""

import base64
import json
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import resources
from typing import Any

import stfmetrics
from stfmetrics._extras import require_extra
from stfmetrics.report.drawing import panel_svg
from stfmetrics.report.estimates import common_scores, differences, estimates
from stfmetrics.report.labels import LEVEL, label_text, unit_text
from stfmetrics.report.panels import Panel, Planner
from stfmetrics.report.tables import MOST_ROWS_FOR_A_KEY, rows_of
from stfmetrics.results.result import Result, Score

with require_extra("cli"):
    import jinja2

_HEADINGS = {
    "lead": ("By lead", ""),
    "rank": ("Rank histograms", "Flat is ideal. A U shape means too little spread, and a slope means bias."),
    "probability": ("Reliability", "A reliable forecast lies on the diagonal."),
    "wavelength": ("Power spectra", "A forecast that is too smooth falls below the truth at short wavelengths."),
}


@dataclass(frozen=True)
class _Section:
    heading: str
    note: str
    panels: list[Panel]
    is_cut: bool


def render_page(
    results: Mapping[str, Result], units: str | None, lead_unit: str | None, facts: Mapping[str, str]
) -> str:
    scores, models = common_scores(results), list(results)
    planner = Planner(scores, models, units, lead_unit)
    by_lead, overall = (estimates(results, overall=overall) for overall in (False, True))
    sections = [
        _Section(
            *_HEADINGS.get(axis, (f"By {axis}", "Over all leads.")),
            *planner.along(axis, by_lead if axis == "lead" else overall),
        )
        for axis in planner.axes()
    ]
    resampled = any(score.replicates for result in results.values() for score in result.scores.values())
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {"image": _image, "direction": _direction, "unit": unit_text}
    template = resources.files(__package__).joinpath("page.html.jinja").read_text("utf-8")
    return environment.from_string(template).render(
        version=stfmetrics.__version__,
        facts=facts,
        models=models,
        scores=scores,
        level=f"{LEVEL:.0%}" if resampled else None,
        rows=rows_of(overall, scores, units),
        most_rows=MOST_ROWS_FOR_A_KEY,
        sections=sections,
        paired=_paired(results, planner) if resampled and len(models) > 1 else None,
        settings=_settings(results),
    )


def _paired(results: Mapping[str, Result], planner: Planner) -> dict[str, Any]:
    try:
        by_lead, overall = (differences(results, overall=overall) for overall in (False, True))
    except ValueError as error:
        return {"refusal": str(error)}
    # A score with no better direction, such as the mean of the truth, says nothing about which model wins.
    by_lead, overall = (
        {key: x for key, x in found.items() if _direction(planner.scores[key])} for found in (by_lead, overall)
    )
    return {
        "rows": rows_of(overall, planner.scores, planner.units),
        "section": _Section("", "", *planner.along("lead", by_lead, paired=True)),
    }


def _image(panel: Panel) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(panel_svg(panel)).decode()


def _direction(score: Score) -> str:
    if score.higher_is_better is not None:
        return "higher" if score.higher_is_better else "lower"
    return "" if score.perfect is None else f"nearer {label_text(score.perfect)}"


def _settings(results: Mapping[str, Result]) -> list[tuple[str, dict[str, str]]]:
    """The settings that every score shares, and then each score's own."""

    def text(key: str, name: str) -> str:
        values = {model: result.scores[key].settings.get(name) for model, result in results.items()}
        texts = {model: x if isinstance(x, str) else json.dumps(x, ensure_ascii=False) for model, x in values.items()}
        if len(set(texts.values())) == 1:
            return next(iter(texts.values()))
        return "; ".join(f"{value} for {model}" for model, value in texts.items())

    by_key = {
        key: {name: value for name in score.settings if name != "statistics" and (value := text(key, name)) != "null"}
        for key, score in common_scores(results).items()
    }
    first, *others = by_key.values()
    shared = {name: value for name, value in first.items() if all(own.get(name) == value for own in others)}
    shared.pop("metric", None)
    own = [(key, {name: x for name, x in found.items() if name not in shared}) for key, found in by_key.items()]
    preset = {name: str(value) for name, value in next(iter(results.values())).preset.items()}
    return [("every score", preset | shared), *own]
