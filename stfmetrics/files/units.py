"""Conversions between units as CF, and real headers, spell them."""

import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

_DEGREES = r"(?:deg(?:rees?)?\.?|°|º)[ _]*"
# Whole texts, in any case, that the units library would misread or not know.
_SPELLINGS = {
    r"unitless|dimensionless|fraction|\(?0 ?- ?1\)?": "1",
    r"percent(age)?": "%",
    rf"({_DEGREES})?(c|celsius|celcius|centigrade)([ _]scale)?|℃|oc": "degC",
    rf"({_DEGREES})?(f|fahrenheit)([ _]scale)?|℉": "degF",
    rf"({_DEGREES})?(k|kelvins?)([ _]scale)?": "K",
    r"mm( ?/ ?| per )(h|hr|hour)|mm[ .*]?(h|hr|hour)(\^|\*\*)?-1": "mm/h",
    r"(mm|cm|m)( of)? (water( equivalent)?|w\.?e\.?)": r"\1",
    r"([a-z]+) ?(?:/|per) ?(\d+)[ -]?([a-z]+)": r"\1/(\2 \3)",
    r"kg/m\^?2 ?s": "kg m-2 s-1",
    r"ms(\^|\*\*)?-1": "m/s",
    r"mb": "hPa",
    r"dbz": "dBZ",
    r"km": "km",
    r"met(er|re)s?": "m",
}


@dataclass(frozen=True)
class Conversion:
    """x * scale + offset."""

    scale: float = 1.0
    offset: float = 0.0

    def then(self, other: "Conversion") -> "Conversion":
        return Conversion(self.scale * other.scale, self.offset * other.scale + other.offset)

    def undo(self, values: Any) -> Any:
        return (values - self.offset) / self.scale


def units_of(attrs: Mapping[str, Any]) -> str | None:
    text = str(attrs.get("units", "")).strip()
    return None if text.lower() in ("", "unknown", "none", "n/a", "~") else text


@cache
def spelled(text: str) -> str:
    """The usual spelling of a unit."""
    matches = ((re.fullmatch(pattern, text, re.IGNORECASE), usual) for pattern, usual in _SPELLINGS.items())
    return next((match.expand(usual) for match, usual in matches if match), text)


def over_period(source: str, wanted: str, seconds: float | None) -> Conversion | None:
    """`conversion`, where one of the two may be an amount gathered over `seconds`, and the other its rate."""
    direct = conversion(source, wanted)
    if direct or not seconds:
        return direct
    source, wanted, period = spelled(source), spelled(wanted), f"/({seconds:.0f} s)"
    return conversion(f"({source}){period}", wanted) or conversion(source, f"({wanted}){period}")


@cache
def conversion(source: str, wanted: str) -> Conversion | None:
    """None if the units are unknown or measure different things. A mass of water per area counts as its depth."""
    source, wanted = spelled(source), spelled(wanted)
    if source == wanted:
        return Conversion()
    # Building the registry takes a good part of a second, which files in the same units never pay.
    with warnings.catch_warnings(action="ignore"):
        from cf_xarray.units import units

    try:
        old: Any = units.Quantity(units.parse_expression(source))
        new: Any = units.Quantity(units.parse_expression(wanted))
        # To pint an angle is a plain number, so it would convert "degrees Réaumur" as if 0.017 were its factor.
        if len({dict(one.to_root_units().unit_items()).get("radian", 0) for one in (old, new)}) > 1:
            return None
        water = units.Quantity(1000.0, "kg/m**3")
        if old.dimensionality == (new.units * water).dimensionality:
            old = old / water
        elif new.dimensionality == (old.units * water).dimensionality:
            new = new / water
        zero, one, two = (
            units.Quantity(x * old.magnitude, old.units).m_as(new.units) / new.magnitude for x in (0.0, 1.0, 2.0)
        )
    # pint's parser raises errors of many types on text that is not a unit.
    except Exception:
        return None
    is_linear = abs(two - 2 * one + zero) < 1e-9 * abs(one - zero)
    return Conversion(float(f"{one - zero:.12g}"), float(zero)) if is_linear else None
