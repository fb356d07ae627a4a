"""Conversions between units as CF spells them."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

_SPELLINGS = {
    "unitless": "1",
    "dimensionless": "1",
    "fraction": "1",
    "(0 - 1)": "1",
    "0-1": "1",
    "percent": "%",
    "mm h-1": "mm/h",
    "mm/hr": "mm/h",
    "degrees_c": "degC",
    "degrees_celsius": "degC",
    "degree_c": "degC",
    "celsius": "degC",
    "kelvin": "K",
}


@dataclass(frozen=True)
class Conversion:
    """x * scale + offset."""

    scale: float = 1.0
    offset: float = 0.0

    def then(self, other: "Conversion") -> "Conversion":
        return Conversion(self.scale * other.scale, self.offset * other.scale + other.offset)


def units_of(attrs: Mapping[str, Any]) -> str | None:
    return str(attrs.get("units", "")).strip() or None


@cache
def conversion(source: str, wanted: str) -> Conversion | None:
    """None if the units are unknown or measure different things. A mass of water per area counts as its depth."""
    source, wanted = (_SPELLINGS.get(text.lower(), text) for text in (source, wanted))
    if source == wanted:
        return Conversion()
    # Building the registry takes a good part of a second, which files in the same units never pay.
    with warnings.catch_warnings(action="ignore"):
        from cf_xarray.units import units

    try:
        old: Any = units.Quantity(units.parse_expression(source))
        new: Any = units.Quantity(units.parse_expression(wanted))
        water = units.Quantity(1000.0, "kg/m**3")
        if old.dimensionality == (new.units * water).dimensionality:
            old = old / water
        elif new.dimensionality == (old.units * water).dimensionality:
            new = new / water
        zero, one = (units.Quantity(x * old.magnitude, old.units).m_as(new.units) / new.magnitude for x in (0.0, 1.0))
    # pint's parser raises errors of many types on text that is not a unit.
    except Exception:
        return None
    return Conversion(float(f"{one - zero:.12g}"), float(zero))
