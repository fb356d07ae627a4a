"""Opens the files of a request, and brings them to one grid, one unit and one table of starts and leads."""

from collections.abc import Mapping
from typing import Any

from stfmetrics.cli.catalogue import Preset
from stfmetrics.cli.request import Request, parse_factor
from stfmetrics.files.climatology import climatology_frames, open_climatology
from stfmetrics.files.field import Field
from stfmetrics.files.grid import Grid
from stfmetrics.files.location import Location, model_names
from stfmetrics.files.notes import Notes
from stfmetrics.files.plan import make_plan
from stfmetrics.files.scaling import scale_climatology, scale_forecast, scale_truth, typical_value
from stfmetrics.files.stream import Normals, Sources
from stfmetrics.files.timing import Timing

# No sea-surface temperature anomaly has a mean this large, in K or degC.
_LARGEST_ANOMALY = 8


def reference_grid(truth: Field, forecasts: Mapping[str, Field]) -> Grid:
    """The truth's grid, unless only a forecast has coordinates."""
    return next((field.grid for field in (truth, *forecasts.values()) if field.grid.is_labelled), truth.grid)


def open_sources(
    request: Request, preset: Preset, settings: Mapping[str, Any], notes: Notes
) -> tuple[Sources, str | None]:
    """The sources, and the units in which they are scored."""
    truth, forecasts = _open_fields(request, preset, notes)
    fields = [truth, *forecasts.values()]
    climatology = None
    if request.climatology is not None:
        climatology = open_climatology(request.climatology, preset.standard_names, request.valid_range)
        notes.facts["Climatology"] = f"{climatology.location}: {climatology.parts[0].stored.name}"
        fields.append(climatology)
    grid, channels = reference_grid(truth, forecasts), channel_labels(truth, forecasts)
    for field in fields:
        field.align(grid, channels)
        if grid.is_labelled and not field.grid.is_labelled:
            notes.facts[f"Cells of {field.location}"] = "paired by position, since its grid has no coordinates"
        if field.channels != truth.channels:
            raise ValueError(
                f"{field.location} has {field.channels} channels and {truth.location} has {truth.channels}. "
                "Label the channels with a coordinate in both, or check --layout."
            )
    scale = scale_truth(truth, request.truth_units, preset.units(request.truth_units or truth.units, settings), notes)
    for name, field in forecasts.items():
        scale_forecast(field, name, scale, parse_factor(request.forecast_scale), notes)

    timing = Timing(request.leads, request.clip, request.context, request.lead_unit, request.match)
    plan = make_plan(truth, forecasts, timing, "persistence" in request.baselines, notes)
    normals, as_anomalies = None, climatology is not None and preset.name == "enso"
    if climatology is not None:
        scale_climatology(climatology, scale)
        calendar, at_start = plan.line.calendar, None
        if as_anomalies:
            notes.facts["Climatology"] += ", subtracted from the truth and the forecasts"
            if plan.initial is not None:
                starts = plan.starts if plan.line.is_dated else None
                at_start = climatology_frames(climatology, starts, calendar, plan.starts.shape)
        normals = Normals(
            climatology, climatology_frames(climatology, plan.valid, calendar, plan.truth.shape), at_start
        )
    elif preset.name == "enso" and abs(typical_value(truth)) > _LARGEST_ANOMALY:
        notes.warnings.append(
            "The truth holds temperatures and not anomalies, so the Nino scores include the seasonal cycle. "
            "Pass --climatology FILE to score anomalies."
        )
    sources = Sources(truth, forecasts, plan, request.baselines, normals, as_anomalies, request.skip_missing)
    return sources, scale.scored


def channel_labels(truth: Field, forecasts: Mapping[str, Field]) -> list[str] | None:
    """The channels to score: those of the first forecast that labels them, or else the truth's."""
    return next((field.grid.channels for field in (*forecasts.values(), truth) if field.grid.channels), None)


def _open_fields(request: Request, preset: Preset, notes: Notes) -> tuple[Field, dict[str, Field]]:
    locations = [Location.parse(text) for text in request.forecasts or ()]
    common: dict[str, Any] = {
        "standard_names": preset.standard_names,
        "time_is": request.time_is,
        "valid_range": request.valid_range,
    }
    layout = request.truth_layout or (request.layout and request.layout.replace("M", ""))
    option = "--truth-layout" if layout else "--layout (or --truth-layout, for the truth alone)"
    truth = Field.open(Location.parse(request.truth), layout=layout, layout_option=option, **common)
    if truth.members > 1:
        raise ValueError(f"The truth, {truth.location}, has {truth.members} members. Give --truth one of them.")
    notes.facts["Truth"] = truth.describe()
    forecasts = {}
    for name, location in zip(model_names(locations, request.baselines), locations, strict=True):
        forecasts[name] = Field.open(location, layout=request.layout, **common)
        notes.facts[f"Model {name}"] = forecasts[name].describe()
        if forecasts[name].members > 1 and preset.name != "ensemble":
            notes.facts[f"Model {name}"] += "; the mean of the members is scored"
    return truth, forecasts
