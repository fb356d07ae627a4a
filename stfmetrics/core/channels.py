"""The options that speak of channels: which are scored, and their units."""

import reprlib
from collections.abc import Mapping
from functools import partial
from typing import Any

from stfmetrics.core import options as check
from stfmetrics.core.options import Label, Labels

Units = str | Mapping[Label, str] | None


def position(given: Any, option: str, channels: Labels | None) -> int:
    """Where a channel lies that is given by its name, or else by its position."""
    if channels is not None and not isinstance(given, bool) and given in channels:
        return channels.index(given)
    is_position = isinstance(given, int) and not isinstance(given, bool)
    if is_position and (channels is None or -len(channels) <= given < len(channels)):
        return given if channels is None else given % len(channels)
    known = "Name the channels with `channels=`" if channels is None else f"Choose from {reprlib.repr(list(channels))}"
    raise ValueError(f"`{option}` has the unknown channel {given!r}. {known}, or give a position.")


def parse_selection(select: Any, channels: Labels | None) -> tuple[tuple[int, ...] | None, bool]:
    """The positions to score, and whether one was given alone, which drops the channel axis."""
    if select is None:
        return None, False
    positions, as_list = check.one_or_many(select, "select", partial(position, channels=channels))
    return positions, as_list is None


def parse_units(units: Any, channels: Labels | None, apart: bool) -> Units:
    """One text, or a text for each of some channels' labels."""
    if units is None or isinstance(units, str):
        return units
    if not isinstance(units, Mapping) or not all(isinstance(unit, str) for unit in units.values()):
        raise ValueError(f"`units` must be a text such as 'K', or a dict of channel to text, not {units!r}.")
    if not apart:
        raise ValueError("`units` by channel needs the channels kept apart. Pass `channels=` too.")
    places = {position(channel, "units", channels): unit for channel, unit in units.items()}
    return {place if channels is None else channels[place]: unit for place, unit in places.items()}
