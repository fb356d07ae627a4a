"""The keywords for the scores: those that the user gave, and those that the files supply."""

import calendar
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from stfmetrics.files.location import shown
from stfmetrics.files.notes import Notes
from stfmetrics.files.overlays import Overlays
from stfmetrics.files.schedule import Schedule
from stfmetrics.scoring.assembly import Assembly
from stfmetrics.scoring.globe import region_names, regions_by_name, require_same_degrees, weights_by_latitude
from stfmetrics.scoring.needs import Recipe
from stfmetrics.scoring.request import Request

#: For each kind of group: its labels, the part of a date that decides it, and from that its position.
_GROUPS: dict[str, tuple[list[Any], str, Callable[[Any], Any]]] = {
    "month": (list(calendar.month_abbr)[1:], "month", lambda month: month - 1),
    "season": (["DJF", "MAM", "JJA", "SON"], "month", lambda month: month % 12 // 3),
    "hour": (list(range(24)), "hour", lambda hour: hour),
}
#: The metrics' options that the command sets itself, or has an option of its own for.
OWN_OPTIONS = {
    "layout": "--layout",
    "leads": "--leads",
    "groups": "--group-by",
    "bootstrap": "--bootstrap",
    "regions": "--regions",
    "weights": "--weights",
    "climatology": "--climatology",
}


def require_consistent(request: Request, recipe: Recipe) -> None:
    """What can be refused before any file is opened."""
    if taken := sorted(set(request.settings or ()) & set(OWN_OPTIONS)):
        raise ValueError(f"--set does not take {taken[0]!r}. Use {OWN_OPTIONS[taken[0]]}.")
    region_names(request.regions)
    if "groups" in recipe.chosen and not request.group_by:
        raise ValueError("Scores with groups need --group-by, to say which group each frame is in.")
    if bool(request.bootstrap or recipe.chosen.get("bootstrap")) != bool(request.block):
        raise ValueError(
            "--bootstrap N and --block K go together. K is how many consecutive starts have related errors: "
            "1 for independent samples, and about the number of leads for a start at every step."
        )


def score_keywords(request: Request, recipe: Recipe, parts: Assembly, maps: Overlays, notes: Notes) -> dict[str, Any]:
    domain, settings = parts.domain, request.settings or {}
    if request.maps and not domain.reference.dims:
        raise ValueError(f"--maps needs a grid or points, and {domain.reference.stored.path} has none. Leave it out.")
    options = {**settings, "leads": parts.aligned.schedule.leads}
    options |= {"bootstrap": request.bootstrap} if request.bootstrap else {}
    options |= {"groups": _GROUPS[request.group_by][0]} if request.group_by else {}
    if channels := _channels(recipe, parts):
        options["channels"] = channels
    if "units" not in recipe.chosen:
        by_channel = {name: units for name, units in zip(channels or (), parts.channel_units, strict=False) if units}
        options["units"] = parts.shared_units or by_channel or None
    require_same_degrees(recipe.coords, domain)
    for key in {"mask", "land_mask", "cell_area"} & set(settings):
        options[key] = maps.areas(settings[key]) if key == "cell_area" else maps.mask(settings[key], key)
    for names, supply in recipe.needs.supplied:
        if not set(names) & set(recipe.chosen):
            options |= supply(parts.aligned, domain, notes)
    masks = [domain.covered, None if request.mask is None else maps.mask(request.mask, "--mask")]
    # Ocean models give no area on land.
    masks += [known] if not (known := np.isfinite(options.get("cell_area", 1))).all() else []
    if masks := [mask for mask in masks if mask is not None]:
        own = options.get("mask", getattr(recipe.chosen.get("mask"), "values", True))
        options["mask"] = np.logical_and.reduce(masks) & np.asarray(own, bool)
    if names_given := region_names(request.regions):
        options["regions"] = regions_by_name(names_given, domain)
    elif request.regions is not None:
        options["regions"] = maps.regions(request.regions)
    if isinstance(request.weights, str) and request.weights == "latitude":
        options["weights"] = weights_by_latitude(domain)
    elif request.weights is not None:
        options["weights"] = maps.weights(request.weights)
    given = {"Mask": request.mask, "Weights": request.weights, "Regions": request.regions}
    notes.facts |= {heading: _described(one) for heading, one in given.items() if one is not None}
    notes.facts |= {"Regions": ", ".join(names_given)} if names_given else {}
    return options | recipe.needs.completes(recipe.chosen | options, domain, parts.aligned.normals is not None, notes)


def _channels(recipe: Recipe, parts: Assembly) -> Any:
    """The names that the user gave, in the files' order if they are the files' own."""
    found, chosen = parts.channels or [], recipe.chosen.get("channels")
    if not recipe.chosen.get("per_channel", True) or (len(found) < 2 and not recipe.needs.all_variables):
        return chosen
    if isinstance(chosen, list | tuple) and list(chosen) != found and set(chosen) == set(found):
        if "denormalize" in recipe.chosen:
            raise ValueError(f"The files have the channels in the order {', '.join(found)}. Name them in that order.")
        return found
    return found if chosen is None else chosen


def group_table(group_by: str | None, schedule: Schedule) -> np.ndarray | None:
    """The group of each start and lead."""
    if group_by is None:
        return None
    _, name, position = _GROUPS[group_by]
    if (parts := schedule.date_part(schedule.truth, name)) is None:
        raise ValueError("--group-by needs valid times that are dates, and the files have none. Leave it out.")
    return position(parts)


def _described(given: Any) -> str:
    return shown(os.fspath(given)) if isinstance(given, str | os.PathLike) else "given in memory"
