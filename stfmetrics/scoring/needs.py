"""What each preset needs from the files, and how its scores are built once the files are known."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stfmetrics import presets
from stfmetrics.core.metric import BaseDailyMetric
from stfmetrics.core.settings import keyword_defaults
from stfmetrics.core.suite import Suite
from stfmetrics.files import dates
from stfmetrics.files.domain import Domain
from stfmetrics.files.notes import Notes
from stfmetrics.files.scaling import holds_bytes
from stfmetrics.files.stream import Aligned
from stfmetrics.metrics.scale import BYTE_RANGE
from stfmetrics.rainnet.rain import RainMetric
from stfmetrics.scoring.globe import weather_options

Supplier = Callable[[Aligned, Domain, Notes], dict[str, Any]]


def _cell_areas(aligned: Aligned, domain: Domain, notes: Notes) -> dict[str, Any]:
    places = domain.reference
    if stated := places.stated_area():
        name, area = stated[0], domain.cut(stated[1])
        notes.facts["Cell size"] = f"the file's {name}, from {np.nanmin(area):.0f} to {np.nanmax(area):.0f} km2"
        return {"cell_area": area}
    if (steps := places.spacing()) and steps[0] != steps[1]:
        notes.facts["Cell size"] = f"{steps[0]:g} x {steps[1]:g} km, the grid's spacing"
        return {"cell_area": np.full(domain.shape, steps[0] * steps[1])}
    if not steps and (on_sphere := places.spherical_area()) is not None:
        notes.facts["Cell size"] = "areas on the sphere, from the grid's latitudes and longitudes"
        return {"cell_area": domain.cut(on_sphere)}
    return _pixel_size(aligned, domain, notes, ", or --set cell_area=FILE")


def _pixel_size(_: Aligned, domain: Domain, notes: Notes, other_way: str = "") -> dict[str, Any]:
    places = domain.reference
    if (steps := places.spacing()) and steps[0] == steps[1]:
        notes.facts["Cell size"] = f"{steps[0]:g} x {steps[1]:g} km, the grid's spacing"
        return {"pixel_size": steps[0]}
    if steps or places.latitude is not None:
        raise ValueError(
            f"The grid of {places.stored.path} has no one cell size in km. Pass --set pixel_size=KM{other_way}."
        )
    notes.warnings.append(
        "The files give no cell size, so scores in km take the preset's default. Pass --set pixel_size=KM."
    )
    return {}


def _step_hours(aligned: Aligned, _: Domain, notes: Notes) -> dict[str, Any]:
    steps, unit = np.unique(np.diff(aligned.schedule.leads).round(9)), aligned.schedule.lead_unit
    if len(steps) > 1 or unit == "months":
        raise ValueError("The leads are not evenly spaced, so speeds are unknown. Pass --set step_hours=HOURS.")
    if unit is None or not len(steps):
        notes.facts["Time step"] = "not given, and taken to be the preset's default (--set step_hours=HOURS)"
        return {}
    hours = round(float(steps[0]) * dates.SECONDS[unit]) / dates.SECONDS["hours"]
    notes.facts["Time step"] = f"{hours:g} hours, from the files' times"
    return {"step_hours": hours}


def _degrees(_: Aligned, domain: Domain, notes: Notes) -> dict[str, Any]:
    places = domain.reference
    if not places.has_degrees:
        notes.facts["Nino box"] = "on the ICAR-ENSO grid, since the files have no latitude and longitude"
        return {}
    notes.facts["Nino box"] = "from the file's latitudes and longitudes"
    return {"lat": domain.cut(places.latitude), "lon": domain.cut(places.longitude)}


def _byte_range(aligned: Aligned, _: Domain, notes: Notes) -> dict[str, Any]:
    if not all(map(holds_bytes, aligned.truth.sources)):
        return {}
    notes.facts["Data range"] = f"{BYTE_RANGE}, since the truth holds bytes"
    return {"data_range": BYTE_RANGE}


@dataclass(frozen=True)
class Needs:
    #: They pick the variable in a file that has several.
    standard_names: tuple[str, ...] = ()
    #: The units that the scores assume.
    units: str | None = None
    #: With this option set, the truth may be another quantity, which keeps its own units.
    units_unless: str | None = None
    #: It scores anomalies, so a climatology is subtracted from every field.
    anomalies: bool = False
    #: Options that the files supply, unless the user has set one of them.
    supplied: tuple[tuple[tuple[str, ...], Supplier], ...] = ()
    #: It scores every variable and level that the files share, each under its own name.
    all_variables: bool = False
    #: It gains an ensemble's scores when the layout has members.
    adapts_to_members: bool = False
    #: Gives further options, from all the others, the cells, and whether there is a climatology.
    completes: Callable[[Mapping[str, Any], Domain, bool, Notes], dict[str, Any]] = lambda *_: {}
    #: Options without which it cannot be built, even to list its scores.
    stand_ins: Mapping[str, Any] = field(default_factory=dict)
    #: A class whose options the preset passes on.
    passes_on: type | None = None


_RAIN = ("lwe_precipitation_rate", "rainfall_rate", "precipitation_flux")
_NEEDS = {
    "sea_ice": Needs(("sea_ice_area_fraction",), "1", supplied=((("pixel_size", "cell_area"), _cell_areas),)),
    "enso": Needs(("sea_surface_temperature",), anomalies=True, supplied=((("lat", "lon"), _degrees),)),
    "nowcast": Needs(_RAIN, "mm/h", units_unless="thresholds"),
    "rainnet": Needs(
        _RAIN, "mm/h", supplied=((("pixel_size",), _pixel_size), (("step_hours",), _step_hours)), passes_on=RainMetric
    ),
    "video": Needs(supplied=((("data_range",), _byte_range),)),
    "weather": Needs(all_variables=True, adapts_to_members=True, completes=weather_options, stand_ins={"lat": [0]}),
}
PRESET_NAMES = [name.replace("_", "-") for name in presets.__all__]


def plain_preset(name: str, protocol: Any = None) -> Suite:
    """With no option but the protocol, which may make it one for ensembles."""
    options = {} if protocol is None else {"protocol": protocol}
    return getattr(presets, name)(**_NEEDS.get(name, Needs()).stand_ins, **options)


def preset_options(name: str) -> dict[str, Any]:
    """A preset's own options with their defaults, apart from those that every preset takes."""
    name = name.replace("-", "_")
    parameters = inspect.signature(getattr(presets, name)).parameters.values()
    own = {one.name: one.default for one in parameters if one.kind is one.KEYWORD_ONLY}
    own |= keyword_defaults(base) if (base := _NEEDS.get(name, Needs()).passes_on) else {}
    return {
        key: value
        for key, value in own.items()
        if key not in {"only", "climatology", *keyword_defaults(BaseDailyMetric)}
    }


class Recipe:
    """Builds a preset that was given by its name, or a suite or metric that was given built, with further options."""

    def __init__(self, preset: Any, settings: Mapping[str, Any]) -> None:
        self._given = preset
        if isinstance(preset, str):
            if preset.replace("_", "-") not in PRESET_NAMES:
                raise ValueError(f"Unknown --preset {preset!r}. Choose from {', '.join(PRESET_NAMES)}.")
            name, built = preset.replace("-", "_"), {}
            known = {"only", "climatology", *preset_options(name), *keyword_defaults(BaseDailyMetric)}
            if unknown := sorted(set(settings) - known):
                takes = ", ".join(["only", *preset_options(name)])
                raise ValueError(f"--preset {preset} has no option {unknown[0]!r} for --set. Its own are: {takes}.")
        elif isinstance(preset, Suite | BaseDailyMetric):
            name = getattr(preset, "preset", {}).get("preset", "")
            built = _changed_options(preset, plain_preset(name) if name in presets.__all__ else None)
        else:
            raise ValueError(f"`preset` must be a preset's name, a Suite or a metric, not {type(preset).__name__}.")
        self.name, self.needs = name, _NEEDS.get(name, Needs())
        #: The options that the user has set, in a built suite or beside it.
        self.chosen = built | dict(settings)
        usual = plain_preset(name, settings.get("protocol")) if isinstance(preset, str) else preset
        self.is_ensemble = any("M" in member.settings["layout"] for member in members_of(usual).values())
        self.adapts_to_members = self.needs.adapts_to_members and isinstance(preset, str)
        #: The latitudes and longitudes that a built suite was given.
        self.coords: Mapping[str, Any] = {} if isinstance(preset, str) else getattr(preset, "coords", {})

    def build(self, options: Mapping[str, Any]) -> Suite | BaseDailyMetric:
        if isinstance(self._given, str):
            return getattr(presets, self.name)(**options)
        built = {}
        for key, member in members_of(self._given).items():
            taken = {name: value for name, value in options.items() if name in keyword_defaults(type(member))}
            built[key] = type(member)(**member.given_options | taken)
        return Suite(built, preset=self._given.preset) if isinstance(self._given, Suite) else built[""]


def members_of(scores: Suite | BaseDailyMetric) -> dict[str, BaseDailyMetric]:
    return scores.members if isinstance(scores, Suite) else {"": scores}


def _changed_options(given: Suite | BaseDailyMetric, usual: Suite | None) -> dict[str, Any]:
    """The options of a built suite's members that are not those of its preset."""
    changed: dict[str, Any] = {}
    for key, member in members_of(given).items():
        defaults = usual.members[key].given_options if usual and key in usual.members else {}
        changed |= {name: x for name, x in member.given_options.items() if x is not None and x != defaults.get(name)}
    return changed
