"""Opens the inputs of a request, and brings them to one set of cells, one unit and one table of starts and leads."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from stfmetrics.files.axes import find_axes
from stfmetrics.files.decoding import Missing
from stfmetrics.files.domain import Domain
from stfmetrics.files.formats import Opener
from stfmetrics.files.location import Location, model_names
from stfmetrics.files.notes import Notes
from stfmetrics.files.overlays import climatology_axes, climatology_frames, one_file
from stfmetrics.files.scaling import (
    Scale,
    is_rain_rate,
    scale_climatology,
    scale_forecast,
    scale_truth,
    typical_value,
)
from stfmetrics.files.schedule import Schedule, make_schedule
from stfmetrics.files.source import Source
from stfmetrics.files.stream import Aligned, Normals
from stfmetrics.scoring.needs import Recipe
from stfmetrics.scoring.request import Request

# No sea-surface temperature anomaly has a mean this large, in K or degC.
_LARGEST_ANOMALY = 8


@dataclass(frozen=True)
class Assembly:
    aligned: Aligned
    domain: Domain
    scale: Scale
    #: The units that the preset has asked for, if any.
    preset_units: str | None
    #: Every source, by its role in the run.
    sources: dict[str, Source]


def assemble(request: Request, recipe: Recipe, opener: Opener, cleanup: ExitStack, notes: Notes) -> Assembly:
    def opened(location: Location, axes: Any, **options: Any) -> Source:
        source = Source(location, opener, axes, notes, recipe.needs.standard_names, **options)
        cleanup.callback(source.close)
        return source

    locations = _forecast_locations(request)
    layout = request.truth_layout or (request.layout and request.layout.upper().replace("M", ""))
    option = "--truth-layout" if layout else "--layout (or --truth-layout, for the truth alone)"
    axes = partial(find_axes, layout=layout, option=option, time_is=request.time_is)
    truth = opened(Location.of(request.truth, "the truth"), axes, timing=request.timing)
    if truth.members > 1:
        raise ValueError(f"The truth, {truth.location}, has {truth.members} members. Give --truth one of them.")
    notes.facts["Truth"] = truth.describe()
    axes, forecasts = partial(axes, layout=request.layout, option="--layout"), {}
    for name, location in locations.items():
        forecasts[name] = source = opened(location, axes, timing=request.timing, is_forecast=True)
        is_mean = source.members > 1 and not recipe.is_ensemble
        notes.facts[f"Model {name}"] = source.describe() + "; the mean of the members is scored" * is_mean
    sources = {"the truth": truth} | {f"model {name}": source for name, source in forecasts.items()}
    climatology = None
    if request.climatology is not None:
        axes = partial(climatology_axes, cell_axes=len(truth.places.shape))
        sources["the climatology"] = climatology = opened(one_file(request.climatology, "--climatology"), axes)
        notes.facts["Climatology"] = f"{climatology.location}: {climatology.sample.name}"

    _declare_missing(request, list(sources.values()))
    domain = Domain(truth.places, [one for x in forecasts.values() for one in x.all_places], request.regrid, notes)
    for source in sources.values():
        source.align(domain, may_regrid=source is not truth)
        if source.channels != truth.channels:
            raise ValueError(
                f"{source.location} has {source.channels} channels and {truth.location} has {truth.channels}. "
                "Label the channels with a coordinate in both, or check --layout."
            )
    preset_units = _preset_units(recipe, truth, request.truth_units)
    scale = scale_truth(truth, request.truth_units, preset_units, notes)
    for name, source in forecasts.items():
        scale_forecast(source, name, scale, request.factor, notes)
    schedule = make_schedule(truth, forecasts, request.timing, "persistence" in request.baselines, notes)
    normals, as_anomalies = None, climatology is not None and recipe.needs.anomalies
    if climatology is not None:
        scale_climatology(climatology, scale)
        normals = _normals(climatology, schedule, as_anomalies, notes)
    elif recipe.needs.anomalies and abs(typical_value(truth)) > _LARGEST_ANOMALY:
        notes.warnings.append(
            "The truth holds temperatures and not anomalies, so the Nino scores include the seasonal cycle. "
            "Pass --climatology FILE to score anomalies."
        )
    aligned = Aligned(truth, forecasts, schedule, request.baselines, normals, as_anomalies, request.skip_missing)
    return Assembly(aligned, domain, scale, preset_units, sources)


def _forecast_locations(request: Request) -> dict[str, Location]:
    given = request.forecasts or ()
    if isinstance(given, Mapping):
        locations = [replace(Location.of(one, str(name)), name=str(name)) for name, one in given.items()]
    else:
        roles = ["model"] if len(given) == 1 else [f"model {number + 1}" for number in range(len(given))]
        locations = list(map(Location.of, given, roles))
    return dict(zip(model_names(locations, request.baselines), locations, strict=True))


def _declare_missing(request: Request, sources: list[Source]) -> None:
    doubted = [source for source in sources if any(form.zero_in_doubt for form in source.forms)]
    is_answered = 0 in request.missing_codes or request.has_no_other_codes
    if doubted and not is_answered:
        raise ValueError(
            f"{doubted[0].location} is packed, and its fill value is the default of 0, so a stored 0 may be data or a "
            "cell that was never written. Pass --missing-value none if it is data, or --missing-value 0 if it is not."
        )
    for source in sources:
        source.missing = Missing(request.valid_range, request.missing_codes, zero_only_in_doubt=bool(doubted))


def _preset_units(recipe: Recipe, truth: Source, given: str | None) -> str | None:
    needs = recipe.needs
    return needs.units if needs.units_unless not in recipe.chosen or is_rain_rate(truth, given) else None


def _normals(climatology: Source, schedule: Schedule, as_anomalies: bool, notes: Notes) -> Normals:
    at_start = None
    if as_anomalies:
        notes.facts["Climatology"] += ", subtracted from the truth and the forecasts"
        if schedule.initial is not None:
            at_start = climatology_frames(climatology, schedule.initial, schedule.date_part)
    return Normals(climatology, climatology_frames(climatology, schedule.truth, schedule.date_part), at_start)
