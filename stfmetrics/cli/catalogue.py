"""The presets by their names on the command line, and what each expects of a file."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from stfmetrics import presets
from stfmetrics.core.metric import BaseDailyMetric
from stfmetrics.core.settings import keyword_defaults
from stfmetrics.core.suite import Suite
from stfmetrics.files.units import conversion
from stfmetrics.rainnet.rain import RainMetric

_RAIN = ("lwe_precipitation_rate", "rainfall_rate", "precipitation_flux")
_STANDARD_NAMES = {
    "sea-ice": ("sea_ice_area_fraction",),
    "enso": ("sea_surface_temperature",),
    "nowcast": _RAIN,
    "rainnet": _RAIN,
}
NAMES = [name.replace("_", "-") for name in presets.__all__]


@dataclass(frozen=True)
class Preset:
    name: str

    def __post_init__(self) -> None:
        if self.name not in NAMES:
            raise ValueError(f"Unknown --preset {self.name!r}. Choose from {', '.join(NAMES)}.")

    @property
    def build(self) -> Callable[..., Suite]:
        return getattr(presets, self.name.replace("-", "_"))

    @property
    def standard_names(self) -> tuple[str, ...]:
        """They pick the variable in a file that has several."""
        return _STANDARD_NAMES.get(self.name, ())

    @property
    def defaults(self) -> dict[str, Any]:
        """Its own options, apart from those that every preset takes."""
        parameters = inspect.signature(self.build).parameters.values()
        own = {one.name: one.default for one in parameters if one.kind is one.KEYWORD_ONLY}
        own |= keyword_defaults(RainMetric) if self.name == "rainnet" else {}
        common = {"only", *keyword_defaults(BaseDailyMetric)}
        return {name: value for name, value in own.items() if name not in common}

    def units(self, own: str | None, settings: Mapping[str, Any]) -> str | None:
        """The units that its scores need, for a truth in `own`."""
        # With thresholds of its own, a nowcast may be of anything. Rain rates are in mm/h whatever the thresholds.
        if self.name == "nowcast" and "thresholds" in settings and not (own and conversion(own, "mm/h")):
            return None
        return {"sea-ice": "1", "nowcast": "mm/h", "rainnet": "mm/h"}.get(self.name)
