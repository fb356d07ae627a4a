"""The keywords for the preset: those of the command line, and those that the files supply."""

import calendar
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from stfmetrics.cli.catalogue import Preset
from stfmetrics.cli.inputs import channel_labels, reference_grid
from stfmetrics.cli.request import Request
from stfmetrics.files import clock, geometry, maps
from stfmetrics.files.grid import Grid
from stfmetrics.files.notes import Notes
from stfmetrics.files.plan import Plan
from stfmetrics.files.scaling import holds_bytes
from stfmetrics.files.stream import Sources
from stfmetrics.files.units import units_of
from stfmetrics.metrics.latitude import latitude_weights
from stfmetrics.metrics.scale import BYTE_RANGE

#: The labels of each kind of group, and the position among them of a date.
GROUPS: dict[str, tuple[list[Any], Callable[[Any], int]]] = {
    "month": (list(calendar.month_abbr)[1:], lambda date: date.month - 1),
    "season": (["DJF", "MAM", "JJA", "SON"], lambda date: date.month % 12 // 3),
    "hour": (list(range(24)), lambda date: date.hour),
}
_OWN_OPTIONS = {
    "layout": "--layout",
    "leads": "--leads",
    "groups": "--group-by",
    "bootstrap": "--bootstrap",
    "regions": "--regions",
    "weights": "--weights",
    "sync_on_compute": "torchrun",
}


def preset_options(
    request: Request, preset: Preset, settings: Mapping[str, Any], sources: Sources, notes: Notes
) -> dict[str, Any]:
    if taken := sorted(set(settings) & set(_OWN_OPTIONS)):
        raise ValueError(f"--set does not take `{taken[0]}`. Use {_OWN_OPTIONS[taken[0]]}.")
    grid, plan = reference_grid(sources.truth, sources.forecasts), sources.plan
    options = {**settings, **_cells(request, settings, grid), "leads": plan.lead_labels, "bootstrap": request.bootstrap}
    if request.group_by:
        options["groups"] = GROUPS[request.group_by][0]
    channels = channel_labels(sources.truth, sources.forecasts)
    if channels and len(channels) > 1 and options.get("per_channel", True):
        options.setdefault("channels", channels)
    if preset.name in ("sea-ice", "rainnet") and not {"pixel_size", "cell_area"} & set(options):
        options |= _cell_size(grid, preset.name == "sea-ice", notes)
    if "cell_area" in options and not (known := np.isfinite(options["cell_area"])).all():
        # Ocean models give no area on land.
        options["mask"] = known & options.get("mask", True)
    if preset.name == "rainnet" and "step_hours" not in options:
        options |= _step_hours(plan, notes)
    if preset.name == "enso" and not {"lat", "lon"} & set(options):
        options |= _nino_grid(grid, notes)
    if preset.name == "video" and "data_range" not in options and holds_bytes(sources.truth):
        options["data_range"] = BYTE_RANGE
        notes.facts["Data range"] = f"{BYTE_RANGE}, since the truth holds bytes"
    given = {"Mask": request.mask, "Weights": request.weights, "Regions": request.regions}
    notes.facts |= {heading: text for heading, text in given.items() if text}
    return options


def group_table(group_by: str | None, plan: Plan) -> np.ndarray | None:
    """The group of each start and lead."""
    if group_by is None:
        return None
    if plan.valid is None:
        raise ValueError("--group-by needs valid times that are dates, and the files have none. Leave it out.")
    return clock.date_part(plan.valid, plan.line.calendar, GROUPS[group_by][1])


def _cells(request: Request, settings: Mapping[str, Any], grid: Grid) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for key in sorted({"mask", "land_mask", "cell_area"} & set(settings)):
        stored = maps.open_map(str(settings[key]))
        values = maps.read_map(stored, grid)
        if key == "cell_area":
            options[key] = geometry.in_square_km(values, units_of(stored.attrs) or "km2", stored)
        else:
            options[key] = maps.as_mask(values, stored)
    if request.mask:
        options["mask"] = maps.read_scored_cells(request.mask, grid) & options.get("mask", True)
    if request.regions:
        options["regions"] = maps.read_regions(request.regions, grid)
    if request.weights == "latitude":
        if (latitudes := geometry.row_latitudes(grid)) is None:
            raise ValueError("--weights latitude needs one latitude for each row of the grid. Pass --weights FILE.")
        options["weights"] = latitude_weights(latitudes)
    elif request.weights:
        options["weights"] = np.nan_to_num(maps.read_map(maps.open_map(request.weights), grid))
    return options


def _cell_size(grid: Grid, takes_areas: bool, notes: Notes) -> dict[str, Any]:
    if takes_areas and (stated := geometry.stated_area(grid)):
        name, area = stated
        notes.facts["Cell size"] = f"the file's {name}, from {np.nanmin(area):.0f} to {np.nanmax(area):.0f} km2"
        return {"cell_area": area}
    steps = geometry.spacing(grid)
    if steps and (takes_areas or steps[0] == steps[1]):
        notes.facts["Cell size"] = f"{steps[0]:g} x {steps[1]:g} km, the grid's spacing"
        square = steps[0] == steps[1]
        return {"pixel_size": steps[0]} if square else {"cell_area": np.full(grid.shape, steps[0] * steps[1])}
    if takes_areas and (on_sphere := geometry.spherical_area(grid)) is not None:
        notes.facts["Cell size"] = "areas on the sphere, from the grid's latitudes and longitudes"
        return {"cell_area": on_sphere}
    if steps or grid.degrees("latitude") is not None:
        areas = ", or --set cell_area=FILE" if takes_areas else ""
        raise ValueError(f"The grid of {grid.stored.path} has no one cell size in km. Pass --set pixel_size=KM{areas}.")
    notes.warnings.append(
        "The files give no cell size, so scores in km take the preset's default. Pass --set pixel_size=KM."
    )
    return {}


def _step_hours(plan: Plan, notes: Notes) -> dict[str, Any]:
    steps = np.unique(np.diff(plan.leads))
    if len(steps) > 1 or plan.line.lead_unit == "months":
        raise ValueError("The leads are not evenly spaced, so speeds are unknown. Pass --set step_hours=HOURS.")
    if plan.line.lead_unit is None or not len(steps):
        notes.facts["Time step"] = "not given, and taken to be the preset's default (--set step_hours=HOURS)"
        return {}
    hours = float(steps[0] / clock.DURATIONS["hours"])
    notes.facts["Time step"] = f"{hours:g} hours, from the files' times"
    return {"step_hours": hours}


def _nino_grid(grid: Grid, notes: Notes) -> dict[str, Any]:
    latitude, longitude = grid.degrees("latitude"), grid.degrees("longitude")
    if latitude is None or longitude is None:
        notes.facts["Nino box"] = "on the ICAR-ENSO grid, since the files have no latitude and longitude"
        return {}
    notes.facts["Nino box"] = "from the file's latitudes and longitudes"
    return {"lat": np.broadcast_to(latitude, grid.shape), "lon": np.broadcast_to(longitude, grid.shape)}
