"""The key under which a statistic's sums are found in other ranks, checkpoints and files.

Saved states depend on everything here. A key is made of names and values, never of classes, and leaves out what is
at its default, so that a later release may add settings.
"""

import dataclasses
import enum
import json
import re
from collections.abc import Iterable, Mapping, Set
from types import FunctionType
from typing import Any

import numpy as np
import torch

from stfmetrics.measure.arrays import Constant, as_tensor, digest
from stfmetrics.measure.statistic import Statistic

#: The defaults of `Setup.describe()` that are not None. A new option that has one is entered here.
SETUP_DEFAULTS = {"layout": "BTCHW", "per_channel": False, "bootstrap": 0, "seed": 0, "members": "mean"}


def chosen_setup(setup: Mapping[str, Any]) -> dict[str, Any]:
    """The entries of `Setup.describe()` that are not at their default."""
    return {name: value for name, value in setup.items() if value is not None and value != SETUP_DEFAULTS.get(name)}


def chosen_settings(settings: Any) -> dict[str, Any]:
    """The fields of a dataclass, such as a statistic, that are not at their default."""
    chosen = {}
    for field in (field for field in dataclasses.fields(settings) if field.compare):
        value = getattr(settings, field.name)
        default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        if default is dataclasses.MISSING or _canonical(value) != _canonical(default):
            chosen[field.name] = value
    return chosen


def key_of(statistic: Statistic, setup: Mapping[str, Any] | None = None, version: int | None = None) -> str:
    """The statistic's saved name, and a digest of all else that affects its sums. `setup` is `Setup.describe()`."""
    parts = [version or statistic.saved_version, chosen_settings(statistic), chosen_setup(setup or {})]
    # In a state_dict a dot parts the key from the name of the sum.
    return f"{statistic.saved_name.replace('.', '_')}_{digest(json.dumps(_canonical(parts), sort_keys=True))}"


def require_distinct(keys: Iterable[tuple[Statistic, str]]) -> None:
    """Refuse different statistics under one key, whose sums would be added to each other."""
    owners: dict[str, Statistic] = {}
    for statistic, key in keys:
        if owners.setdefault(key, statistic) != statistic:
            raise ValueError(
                f"Two different statistics have the name {statistic.saved_name!r}, and settings that read the same. "
                "Give each class its own name, as in `class Mine(Statistic, name='mine')`, or add a setting that "
                "tells them apart. To share a network, give both the same object."
            )


def array_label(values: Any) -> str:
    """An array's shape and a hash of its values, whatever their dtype."""
    return repr(values if isinstance(values, Constant) else Constant(as_tensor(values, "setting")))


def _canonical(value: Any) -> Any:
    """A setting as JSON values that are the same in every process."""
    match value:
        case enum.Enum():
            return value.name
        case np.generic():
            return _canonical(value.item())
        case float() if value.is_integer():
            return int(value)
        case None | str() | int() | float():
            return value
        case Constant() | torch.Tensor() | np.ndarray():
            return array_label(value)
        case Mapping():
            return {str(name): _canonical(item) for name, item in value.items()}
        case Set():
            return sorted(map(_canonical, value), key=str)
        case list() | tuple():
            return [_canonical(item) for item in value]
        case torch.nn.Module():
            return _canonical([torch.nn.Module.__repr__(value), value.state_dict()])
        case FunctionType(__code__=code) if "<" in value.__qualname__:
            # A lambda or a closure has no name of its own.
            held = [cell.cell_contents for cell in value.__closure__ or () if cell.cell_contents is not value]
            return _canonical([code.co_code.hex(), code.co_names, code.co_consts, value.__defaults__, held])
        case _ if hasattr(value, "__qualname__"):
            return value.__qualname__
        case _ if dataclasses.is_dataclass(value):
            return _canonical(chosen_settings(value))
    # Nothing is known of any other object but its text, less its address, and its plain attributes.
    own = {name: x for name, x in getattr(value, "__dict__", {}).items() if isinstance(x, str | int | float | tuple)}
    return [re.sub(r" at 0x[^>]*", "", repr(value)), _canonical(own)]
