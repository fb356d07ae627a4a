"""Opens the inputs of a request, and brings them to one set of cells, one table of starts and leads, and like units."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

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
from stfmetrics.files.source import Source, describe
from stfmetrics.files.stack import Stack, on_common_times, stack_truth
from stfmetrics.files.stream import Aligned, Normals
from stfmetrics.files.variables import channel_names, choose_channels, has_levels, pair_variables
from stfmetrics.scoring.needs import Recipe
from stfmetrics.scoring.request import Request

# No sea-surface temperature anomaly has a mean this large, in K or degC.
_LARGEST_ANOMALY = 8
TRUTH, CLIMATOLOGY = "the truth", "the climatology"


@dataclass(eq=False)
class ScoredVariable:
    """One variable in every input. `assemble` fills it in."""

    truth: Source
    forecasts: dict[str, Source]
    notes: Notes
    climatology: Source | None = None
    channels: list[str] | None = None
    #: The units that the preset has asked for, if any.
    preset_units: str | None = None
    #: The user's factor from the forecasts to the truth's units.
    factor: float | None = None

    def __post_init__(self) -> None:
        self.name, self.scale = self.truth.sample.name, Scale(self.truth, None, None)

    @property
    def sources(self) -> dict[str, Source]:
        """By their role in the run."""
        models = {f"model {name}": source for name, source in self.forecasts.items()}
        return {TRUTH: self.truth} | models | ({CLIMATOLOGY: self.climatology} if self.climatology else {})


@dataclass(frozen=True)
class Assembly:
    aligned: Aligned
    domain: Domain
    quantities: list[ScoredVariable]

    @property
    def channels(self) -> list[str] | None:
        return [name for one in self.quantities for name in one.channels or ()] or None

    @property
    def channel_units(self) -> list[str | None]:
        return [one.scale.scored for one in self.quantities for _ in range(one.truth.channels)]

    @property
    def shared_units(self) -> str | None:
        return self.channel_units[0] if len(set(self.channel_units)) == 1 else None

    @property
    def sources(self) -> dict[str, list[Source]]:
        """Each variable's, by their role in the run."""
        return {role: [one.sources[role] for one in self.quantities] for role in self.quantities[0].sources}


def assemble(request: Request, recipe: Recipe, opener: Opener, cleanup: ExitStack, notes: Notes) -> Assembly:
    quantities = _open(request, recipe, opener, cleanup, notes)
    truths, models = [one.truth for one in quantities], list(quantities[0].forecasts)
    _declare_missing(request, [source for one in quantities for source in one.sources.values()])
    forecasts = [places for one in quantities for source in one.forecasts.values() for places in source.all_places]
    domain, schedules = Domain(truths[0].places, forecasts, request.regrid, notes), {}
    request.require_known_variables({one.name: one.truth.units for one in quantities})
    if request.level_keys and not any(has_levels(x.places) for one in quantities for x in one.sources.values()):
        raise ValueError("--levels needs a variable that has levels, and these files have none. Leave it out.")
    for one in quantities:
        with _naming(one.name, len(quantities) > 1):
            _align_channels(one, domain, request.level_keys, recipe, is_alone=len(quantities) == 1)
            _convert(one, request, recipe)
            persistence = "persistence" in request.baselines
            schedules[one.name] = make_schedule(one.truth, one.forecasts, request.timing, persistence, one.notes)
    notes.gather({one.name: one.notes for one in quantities})
    common = on_common_times(schedules, request.leads, notes)
    truth, schedule = stack_truth(truths, common)
    notes.facts["Leads"] = schedule.describe_leads()
    stacks = {
        name: Stack([one.forecasts[name] for one in quantities], [one.forecasts[name] for one in common])
        for name in models
    }
    schedule = replace(schedule, forecasts={name: stack.table for name, stack in stacks.items()})
    normals, as_anomalies = None, request.climatology is not None and recipe.needs.anomalies
    if climatologies := [one.climatology for one in quantities if one.climatology]:
        normals = _normals(climatologies, common, as_anomalies, notes)
    elif recipe.needs.anomalies and abs(typical_value(truths[0])) > _LARGEST_ANOMALY:
        notes.warnings.append(
            "The truth holds temperatures and not anomalies, so the Nino scores include the seasonal cycle. "
            "Pass --climatology FILE to score anomalies."
        )
    aligned = Aligned(truth, stacks, schedule, request.baselines, normals, as_anomalies, request.skip_missing)
    return Assembly(aligned, domain, quantities)


def _open(request: Request, recipe: Recipe, opener: Opener, cleanup: ExitStack, notes: Notes) -> list[ScoredVariable]:
    layout = request.truth_layout or (request.layout and request.layout.upper().replace("M", ""))
    option = "--truth-layout" if layout else "--layout (or --truth-layout, for the truth alone)"
    truth_axes = partial(find_axes, layout=layout, option=option, time_is=request.time_is)
    forecast_axes, models = partial(truth_axes, layout=request.layout, option="--layout"), _forecast_locations(request)
    compared = {f"model {name}": (location, forecast_axes) for name, location in models.items()}
    compared[TRUTH], further = (Location.of(request.truth, TRUTH), truth_axes), {}
    if request.climatology is not None:
        further[CLIMATOLOGY] = Location.of(request.climatology, "--climatology"), partial(climatology_axes, cell_axes=2)
    needs, quantities = recipe.needs, []
    rules = {"takes_all": needs.all_variables, "picks_one": bool(needs.standard_names)}
    for located in pair_variables(compared, further, opener, notes, **rules):
        own = Notes(track=notes.track)
        opened = partial(Source, opener=opener, notes=own, standard_names=needs.standard_names)
        one = ScoredVariable(opened(located[TRUTH], find_axes=truth_axes, timing=request.timing), {}, own)
        cleanup.callback(lambda one=one: [source.close() for source in one.sources.values()])  # type: ignore[misc]
        if (members := one.truth.members) > 1:
            raise ValueError(f"The truth, {one.truth.location}, has {members} members. Give --truth one of them.")
        for name in models:
            location = located[f"model {name}"]
            one.forecasts[name] = opened(location, find_axes=forecast_axes, timing=request.timing, is_forecast=True)
        if further:
            axes = partial(climatology_axes, cell_axes=len(one.truth.places.shape))
            one.climatology = opened(one_file(located[CLIMATOLOGY]), find_axes=axes)
        quantities.append(one)
    quantities.sort(key=lambda one: _position(one.name, recipe.chosen.get("channels")))

    notes.facts["Truth"] = describe(compared[TRUTH][0], [one.truth for one in quantities])
    for name, location in models.items():
        sources = [one.forecasts[name] for one in quantities]
        is_mean = sources[0].members > 1 and not recipe.is_ensemble and not recipe.adapts_to_members
        notes.facts[f"Model {name}"] = describe(location, sources) + "; the mean of the members is scored" * is_mean
    if names := [one.climatology.sample.name for one in quantities if one.climatology]:
        notes.facts["Climatology"] = f"{further[CLIMATOLOGY][0]}: {', '.join(names)}"
    return quantities


def _position(variable: str, channels: object) -> int:
    """Where a variable comes among the channels that the user has named."""
    names = list(map(str, channels)) if isinstance(channels, list | tuple) else []
    return next((n for n, name in enumerate(names) if variable in (name, name.rpartition("_")[0])), len(names))


@contextmanager
def _naming(variable: str, is_one_of_many: bool) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        if is_one_of_many:
            raise ValueError(f"For the variable {variable}: {error}") from error
        raise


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


def _align_channels(one: ScoredVariable, domain: Domain, levels: Sequence[str], recipe: Recipe, is_alone: bool) -> None:
    truth, takes_all = one.truth, recipe.needs.all_variables
    compared = [*(places for source in one.forecasts.values() for places in source.all_places), truth.places]
    labels = choose_channels(compared, levels, takes_all, one.notes)
    for source in one.sources.values():
        source.align(domain, source is not truth, list(labels) if labels else None)
        if source.channels != truth.channels:
            raise ValueError(
                f"{source.location} has {source.channels} channels and {truth.location} has {truth.channels}. "
                "Label the channels with a coordinate in both, or check --layout."
            )
    if is_alone and not takes_all:
        one.channels = list(labels.values()) if labels else None
    else:
        one.channels = channel_names(one.name, compared, labels or (), truth.channels, is_alone)


def _convert(one: ScoredVariable, request: Request, recipe: Recipe) -> None:
    given, needs = request.units_for(one.name), recipe.needs
    one.factor = request.factor_for(one.name)
    one.preset_units = (
        needs.units if needs.units_unless not in recipe.chosen or is_rain_rate(one.truth, given) else None
    )
    one.scale = scale_truth(one.truth, given, one.preset_units, one.notes)
    for name, source in one.forecasts.items():
        scale_forecast(source, name, one.scale, one.factor, one.notes)
    if one.climatology is not None:
        scale_climatology(one.climatology, one.scale)


def _normals(sources: Sequence[Source], schedules: Sequence[Schedule], as_anomalies: bool, notes: Notes) -> Normals:
    if as_anomalies:
        notes.facts["Climatology"] += ", subtracted from the truth and the forecasts"
    tables = [
        climatology_frames(source, one.truth_with_starts if as_anomalies else one.truth, one.date_part)
        for source, one in zip(sources, schedules, strict=True)
    ]
    stack = Stack(sources, tables)
    at_start, at_valid = np.hsplit(stack.table, [-len(schedules[0].leads)])
    return Normals(stack, at_valid, at_start[:, 0] if at_start.size else None)
