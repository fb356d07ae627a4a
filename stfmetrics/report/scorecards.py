"""Scores by leads, as gains on a baseline."""

import itertools
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from stfmetrics.core.options import Label
from stfmetrics.report.drawing import literal, name_ticks
from stfmetrics.report.estimates import Estimate, places
from stfmetrics.report.labels import OVERALL, gain_text, joined, label_text, place_text
from stfmetrics.report.lineup import Keys, Lineup, Results
from stfmetrics.report.plotting import some_axes
from stfmetrics.report.shading import Shading
from stfmetrics.report.thinning import every_few, spread

_MOST_ROWS = 150
_MOST_NUMBERED_COLUMNS = 13
_PARTS = ("gain", "sign", "tested")


@dataclass(frozen=True)
class CardRow:
    key: str
    place: str
    labels: Mapping[str, Label]
    #: Its position in the scorecard's arrays.
    position: int


@dataclass(frozen=True, eq=False)
class Scorecard:
    baseline: str
    models: list[str]
    #: Those that have a value.
    rows: list[CardRow]
    #: The leads, and then "overall".
    columns: list[Label]
    #: Each is (model, row, column), as `ranking.against` gives them.
    gain: np.ndarray
    sign: np.ndarray
    tested: np.ndarray

    @classmethod
    def of(cls, baseline: str, scores: Sequence[Sequence[Estimate]]) -> "Scorecard":
        """From the differences of each score by lead, overall, or both."""
        leads = (lead for parts in scores for part in parts for lead in part.axes.get("lead", ()))
        has_overall = any("lead" not in part.axes for parts in scores for part in parts)
        columns: list[Label] = [*dict.fromkeys(leads), *[OVERALL] * has_overall]
        models, rows, blocks = scores[0][0].models, list[CardRow](), []
        for parts in scores:
            axes = {axis: labels for axis, labels in parts[0].axes.items() if axis != "lead"}
            own = [CardRow(parts[0].key, place_text(x, axes), x, len(rows) + n) for n, x in enumerate(places(axes))]
            block = np.full((len(_PARTS), len(models), len(columns), len(own)), np.nan)
            for part in parts:
                where = [columns.index(lead) for lead in part.axes["lead"]] if "lead" in part.axes else [-1]
                block[:, :, where] = [part.flat(name).reshape(len(models), len(where), len(own)) for name in _PARTS]
            rows += own
            blocks.append(block)
        gain, sign, tested = np.concatenate(blocks, -1).swapaxes(2, 3)
        is_defined = ~np.isnan(sign).all((0, 2))
        return cls(
            baseline, models, [row for row in rows if is_defined[row.position]], columns, gain, sign, tested == 1
        )

    @property
    def shading(self) -> Shading:
        return Shading.of_gains(self.gain[self.sign != 0])

    @property
    def column_texts(self) -> list[str]:
        return ["all" if column == OVERALL else label_text(column) for column in self.columns]


def draw_scorecard(
    results: Results, keys: Keys, labels: Mapping[str, Any], *, baseline: str | None, ax: Any, lead_unit: str | None
) -> Figure:
    lineup = Lineup.compared(results, keys, None)
    baseline = lineup.baseline(baseline)
    scores = []
    for key in lineup.keys_with(labels):
        if (estimate := lineup.picked(key, labels, overall=True)).is_ranked and estimate.is_tabular:
            parts = [False] if "lead" in labels else [False, True]
            scores.append([lineup.picked(key, labels, overall=part, baseline=baseline) for part in parts])
    if not scores or not (card := Scorecard.of(baseline, scores)).rows:
        raise ValueError(
            f"There is nothing to rank in {', '.join(lineup.keys)}. "
            "A scorecard needs scores with a better direction and a value, and no maps or curves."
        )
    rows = [card.rows[position] for position in spread(len(card.rows), _MOST_ROWS)]
    if len(rows) < len(card.rows):
        warnings.warn(f"Only {len(rows)} of {len(card.rows)} rows are drawn. Pass fewer `keys`, or pick labels, as "
                      "with region= or channel=.", stacklevel=3)  # fmt: skip
    shared, names = _names(rows)
    count, columns = len(card.models), len(card.columns)
    width = columns * (0.5 if columns <= _MOST_NUMBERED_COLUMNS else 0.16) + (1.3 + 0.07 * max(map(len, names))) / count
    size = (max(width, 3.2 + 1.5 / count), max(1.3 + 0.2 * len(rows), 2.2))
    with some_axes(ax, count, count, size, f"pick one, as with model={card.models[0]!r}") as every_axes:
        for position, (model, axes) in enumerate(zip(card.models, every_axes, strict=True)):
            image = _draw_card(axes, card, position, [row.position for row in rows])
            name_ticks(axes.yaxis, names, len(names))
            axes.tick_params(length=0, labelleft=position == 0 or ax is not None)
            title = f"{model} against {baseline}" + f"\n{shared}" * bool(shared)
            marks = "\n▲ better, ▼ worse, by the paired 95% interval" * bool(card.tested.any())
            axes.set(title=literal(title), xlabel=literal(lineup.lead_title(lead_unit)) + marks)
        parents = every_axes if count > 1 else every_axes[0]
        axes.figure.colorbar(
            image, ax=parents, extend="both", label="gain (%)", shrink=min(1, 3 / size[1]), anchor=(0, 1)
        )
    return axes.get_figure(root=True)  # type: ignore[return-value]


def _names(rows: Sequence[CardRow]) -> tuple[str, list[str]]:
    """The words that all rows start with, and the rest of each row's name."""
    parts = [joined(row.key, row.place).split(", ") for row in rows]
    words = zip(*(own[:-1] for own in parts), strict=False)
    shared = [same[0] for same in itertools.takewhile(lambda same: len(set(same)) == 1, words)]
    return joined(*shared), [joined(*own[len(shared) :]) for own in parts]


def _draw_card(axes: Axes, card: Scorecard, model: int, rows: list[int]) -> Any:
    gain, sign, tested = (part[model, rows] for part in (card.gain, card.sign, card.tested))
    shading, has_numbers = card.shading, len(card.columns) <= _MOST_NUMBERED_COLUMNS
    is_close = tested & (sign == 0)
    look: dict[str, Any] = {"cmap": shading.colours, "norm": shading.norm, "edgecolors": "white", "linewidth": 0.5}
    across, down = (np.arange(size + 1) - 0.5 for size in gain.shape[::-1])
    image = axes.pcolormesh(across, down, shading.finite(gain), **look)
    # A gain that may be chance keeps only a hint of its colour.
    veil = np.where(is_close[..., None], (1, 1, 1, 0.85), 0)
    axes.pcolormesh(across, down, veil, linewidth=0)
    for marker, way in (("^", 1), ("v", -1)):
        if len(cells := np.argwhere(tested & (sign == way))):
            axes.scatter(cells[:, 1] - 0.32 * has_numbers, cells[:, 0], 14, "#222222", marker=marker, linewidths=0)
    for (row, column), value in np.ndenumerate(gain) if has_numbers else ():
        look = {"ha": "center", "va": "center", "size": 7.5, "color": "#777777" if is_close[row, column] else "#111111"}
        axes.text(column + 0.1 * tested.any(), row, gain_text(value), in_layout=False, **look)
    axes.set(xlim=across[[0, -1]], ylim=down[[-1, 0]])
    if card.columns[-1] == OVERALL:
        axes.axvline(len(card.columns) - 1.5, color="white", linewidth=3)
    last = len(card.columns) - 1
    ticks = every_few(last + 1, _MOST_NUMBERED_COLUMNS)
    if card.columns[-1] == OVERALL and not has_numbers:
        ticks = [*(tick for tick in ticks[1:] if tick < last - 2), last]
    axes.set_xticks(ticks, [literal(card.column_texts[tick]) for tick in ticks])
    axes.grid(False)
    axes.spines[:].set_visible(False)
    return image
