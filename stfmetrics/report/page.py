"""The report as one HTML page, which loads nothing else."""

import html
import json
import textwrap
from collections import Counter
from collections.abc import Mapping
from functools import cache
from importlib import resources
from typing import Any

import jinja2
import numpy as np
import xarray as xr
from markupsafe import Markup

import stfmetrics
from stfmetrics.report.estimates import Estimate
from stfmetrics.report.gallery import example_section, sections_of
from stfmetrics.report.labels import LEVEL, gain_text, label_text, number_text, unit_text
from stfmetrics.report.lineup import Lineup
from stfmetrics.report.panels import model_styles
from stfmetrics.report.pictures import picture_of
from stfmetrics.report.scorecards import Scorecard
from stfmetrics.report.sheets import sheets_of
from stfmetrics.report.tables import rows_of
from stfmetrics.report.thinning import every_few
from stfmetrics.report.verdicts import verdicts_of
from stfmetrics.results.result import Result

_MOST_LEADS_OF_A_SCORECARD = 12
# The rows that are not folded away. Narrow scorecards lie side by side.
_OPEN_ROWS, _OPEN_ROWS_OF_ALL_CARDS = 60, 130
_SHADES = 17
_MARKS = ("none", "plain", "up", "down", "close")


def render_page(
    lineup: Lineup,
    results: Mapping[str, Result],
    baseline: str,
    lead_unit: str | None,
    facts: Mapping[str, str],
    example: xr.DataArray | None,
) -> str:
    models = lineup.models
    overall = {key: found for key in lineup.keys if (found := lineup.estimate(key, overall=True)).is_tabular}
    axes = {key: estimate.axes for key, estimate in overall.items()}
    rows = [row for estimate in overall.values() for row in rows_of(estimate) if not row.is_empty]
    if undefined := [key for key in overall if key not in {row.key for row in rows}]:
        facts = {**facts, "Scores with no value": ", ".join(undefined)}
    styles = model_styles(models, baseline if len(models) > 1 else None)
    sections = sections_of(lineup, styles, lineup.lead_title(lead_unit))
    sections += filter(None, [None if example is None else example_section(example, lead_unit)])
    ranked = [key for key, estimate in overall.items() if estimate.is_ranked and len(models) > 1]
    differences = [[lineup.against(key, baseline, overall=part) for part in (False, True)] for key in ranked]
    card = Scorecard.of(baseline, differences) if ranked else None
    return _template().render(
        version=stfmetrics.__version__,
        models=models,
        styles=styles,
        level=f"{LEVEL:.0%}",
        cautions=[text for heading, text in facts.items() if heading.startswith("Warning")],
        facts={heading: text for heading, text in facts.items() if not heading.startswith("Warning")},
        card=_card(card, axes, lead_unit) if card and card.rows else None,
        lead_title=lineup.lead_title(lead_unit),
        rows=rows,
        bests=Counter(model for row in rows for model in row.best),
        sheets=sheets_of(rows, axes, _OPEN_ROWS),
        directions={key: _direction(estimate) for key, estimate in overall.items()},
        sections=sections,
        settings=_settings(results),
    )


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {"picture": picture_of, "unit": unit_text, "number": _scale_number}
    return environment.from_string(resources.files(__package__).joinpath("page.html.jinja").read_text("utf-8"))


def _card(card: Scorecard, axes: Mapping[str, Any], lead_unit: str | None) -> dict[str, Any]:
    leads = len(card.columns) - 1
    # One lead is the same as all of them.
    columns = [*every_few(leads * (leads > 1), _MOST_LEADS_OF_A_SCORECARD), leads]
    shading, kept = card.shading, [row.position for row in card.rows]
    gain, sign, tested = (part[:, :, columns] for part in (card.gain, card.sign, card.tested))
    shade = np.nan_to_num(shading.norm(gain).data, nan=0.5).clip(0, 0.999) * _SHADES
    mark = np.select([np.isnan(gain), ~tested, sign > 0, sign < 0], [0, 1, 2, 3], 4)

    def cells(model: int, row: int) -> Markup:
        """Numbers alone, so they need no escaping but for their signs. A template would take five times as long."""
        parts = zip(*(part[model, row].tolist() for part in (gain, shade, mark)), strict=True)
        return Markup(
            "".join(f'<td class="s{int(s)} {_MARKS[m]}">{html.escape(gain_text(g))}</td>' for g, s, m in parts)
        )

    is_tested = card.tested[:, kept, -1][~np.isnan(card.sign[:, kept, -1])]
    return {
        "baseline": card.baseline,
        "models": card.models,
        "verdicts": verdicts_of(card, lead_unit),
        "count": len(card.rows),
        "sheets": sheets_of(card.rows, axes, _OPEN_ROWS_OF_ALL_CARDS // len(card.models)),
        "columns": [card.column_texts[column] for column in columns],
        "leads": leads,
        "cells": cells,
        "colours": shading.stops(_SHADES),
        "limit": shading.high,
        "tested": int(is_tested.sum()),
        "untested": int((~is_tested).sum()),
    }


def _scale_number(value: float) -> str:
    return number_text(value) if abs(value) >= 999.5 else f"{value:.3g}"


def _direction(estimate: Estimate) -> str:
    return estimate.better or ("" if estimate.centre is None else f"nearer {label_text(estimate.centre)}")


def _short(text: str) -> str:
    return textwrap.shorten(text, 200, placeholder=" …") if len(text) > 200 else text


def _settings(results: Mapping[str, Result]) -> list[tuple[str, dict[str, str]]]:
    """The settings that every score shares, and then each score's own."""

    def text(key: str, name: str) -> str:
        values = {model: result.scores[key].settings.get(name) for model, result in results.items()}
        texts = {model: x if isinstance(x, str) else json.dumps(x, ensure_ascii=False) for model, x in values.items()}
        if len(set(texts.values())) == 1:
            return _short(next(iter(texts.values())))
        return "; ".join(f"{_short(value)} for {model}" for model, value in texts.items())

    by_key = {
        key: {name: value for name in score.settings if name != "statistics" and (value := text(key, name)) != "null"}
        for key, score in next(iter(results.values())).scores.items()
    }
    first, *others = by_key.values()
    shared = {name: value for name, value in first.items() if all(own.get(name) == value for own in others)}
    shared.pop("metric", None)
    own = [(key, {name: x for name, x in found.items() if name not in shared}) for key, found in by_key.items()]
    preset = {name: _short(str(value)) for name, value in next(iter(results.values())).preset.items()}
    return [("every score", preset | shared), *own]
