"""The page's plots, maps and example, in sections."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import xarray as xr

from stfmetrics.report.cartography import canvas_of
from stfmetrics.report.estimates import cell_axes
from stfmetrics.report.labels import joined, label_text, lead_text, with_unit
from stfmetrics.report.lineup import Lineup
from stfmetrics.report.panels import OUTLIERS, MapPanel, Panel, PanelPlan, Style
from stfmetrics.report.shading import Shading
from stfmetrics.report.thinning import fair_share, spread, telling

MOST_PLOTS_BY_LEAD = 32
_MOST_OTHER_PLOTS = 12
_MOST_MAPS = 24
_MOST_EXAMPLE_LEADS, _MOST_EXAMPLE_CHANNELS = 4, 3
_POOLED = "Over all leads."
_HEADINGS = {
    "lead": ("By lead", ""),
    "group": ("By group and lead", ""),
    "rank": ("Rank histograms", f"{_POOLED} Flat is ideal. A U shape means too little spread, and a slope means bias."),
    "probability": ("Reliability", f"{_POOLED} A reliable forecast lies on the diagonal."),
    "cost_loss": ("Economic value", f"{_POOLED} 1 is the value of a perfect forecast, and 0 that of the climate."),
    "wavelength": ("Power spectra", f"{_POOLED} A forecast that is too smooth falls below the truth on the right."),
    "wavenumber": ("Zonal spectra", f"{_POOLED} A forecast that is too smooth falls below the truth on the right."),
    "map": ("Maps", f"{_POOLED} Grey cells have no score."),
}


@dataclass(frozen=True)
class Section:
    heading: str
    note: str
    #: Plots come in one row that wraps. Maps and heat maps come in a row for each colour scale.
    rows: list[list[Panel]]
    #: How many panels there would be with no limit.
    count: int

    @property
    def shown(self) -> int:
        return sum(map(len, self.rows))


def sections_of(lineup: Lineup, styles: Mapping[str, Style], lead_title: str) -> list[Section]:
    plans: dict[str, list[PanelPlan]] = {kind: [] for kind in _HEADINGS}
    for key in lineup.keys:
        estimate = lineup.estimate(key, overall=True)
        if estimate.cells:
            estimate = replace(estimate, key=key.removesuffix("_map"))
        plan = PanelPlan.of(
            lineup.estimate(key, overall=False) if estimate.is_tabular else estimate, styles, lead_title
        )
        kind = "map" if estimate.cells else "group" if plan.is_heat_map else plan.axis
        # The table already has the values that lie along no lead.
        if kind == "lead" or not estimate.is_tabular or plan.is_heat_map:
            plans.setdefault(kind, []).append(plan)
    budgets = {"lead": MOST_PLOTS_BY_LEAD, "group": MOST_PLOTS_BY_LEAD, "map": _MOST_MAPS}
    sections = []
    for kind, own in plans.items():
        counts = [plan.count for plan in own]
        most = fair_share(counts, budgets.get(kind, _MOST_OTHER_PLOTS))
        if panels := [panel for plan in own for panel in plan.panels(most)]:
            heading, note = _HEADINGS.get(kind, (f"By {kind}", _POOLED))
            sections.append(Section(heading, _with_direction(note, panels), _rows(panels), sum(counts)))
    return sections


def example_section(example: xr.DataArray, lead_unit: str | None) -> Section | None:
    """One start: a row for each channel and lead, with the truth first."""
    if (canvas := canvas_of(example, cells := cell_axes(example))) is None:
        return None
    rows: list[list[Panel]] = []
    leads = spread(example.sizes["lead"], _MOST_EXAMPLE_LEADS)
    for position in telling("channel", tuple(example["channel"].values.tolist()), _MOST_EXAMPLE_CHANNELS):
        fields = example.isel(channel=position, lead=leads).transpose("lead", "model", *cells)
        # The truth sets the scale, so that a forecast that has blown up does not wash out the rest.
        shading = Shading.of(fields.values[:, 0], None, OUTLIERS)
        channel = label_text(fields["channel"].item()) if example.sizes["channel"] > 1 else ""
        title = with_unit(
            channel or str(example.name or "value"), str(fields.coords.get("units", xr.DataArray("")).item())
        )
        for lead, values in zip(fields["lead"].values.tolist(), fields.values, strict=True):
            when = lead_text(label_text(lead), lead_unit)
            names = fields["model"].values.tolist()
            rows.append(
                [MapPanel(title, when, str(x), own, canvas, shading) for x, own in zip(names, values, strict=True)]
            )
    start = f"From {example.attrs['start']}. " if "start" in example.attrs else ""
    note = _with_direction(f"{start}Grey cells are not scored.", rows[0])
    return Section("One example start", note, rows, sum(map(len, rows)))


def require_example(example: object) -> None:
    dims = example.dims if isinstance(example, xr.DataArray) else None
    if dims not in (("model", "lead", "channel", "y", "x"), ("model", "lead", "channel", "point")):
        raise ValueError(
            "`example` must be an xarray DataArray with the axes model, lead, channel, and then y and x, or point. "
            f"Its first model is the truth. This one has {dims or type(example).__name__}."
        )


def _with_direction(note: str, panels: Sequence[Panel]) -> str:
    ways = joined(*dict.fromkeys(panel.canvas.note for panel in panels if isinstance(panel, MapPanel)))
    return f"{note} {ways[:1].upper()}{ways[1:]}." if ways else note


def _rows(panels: Sequence[Panel]) -> list[list[Panel]]:
    return [list(row) for _, row in itertools.groupby(panels, lambda panel: id(getattr(panel, "shading", None)))]
