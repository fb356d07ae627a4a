"""`[NAME=]FILE[:VARIABLE]`, as typed on the command line, where FILE may be a pattern."""

import glob
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Location:
    pattern: str
    paths: tuple[Path, ...]
    variable: str | None
    name: str | None = None

    @classmethod
    def parse(cls, text: str) -> "Location":
        """A path may itself hold `=` or `:`, so the reading under which files exist is the one meant."""
        name, equals, rest = text.partition("=")
        readings = [(None, text), (name, rest)] if equals and name else [(None, text)]
        for given_name, located in readings:
            head, _, tail = located.rpartition(":")
            for pattern, variable in ((located, None), (head, tail)):
                if paths := _matches(pattern):
                    return cls(pattern, paths, variable or None, given_name)
        raise ValueError(f"No file matches {text!r}. Give FILE, FILE:VARIABLE, or a quoted pattern such as 'fc/*.nc'.")

    def __str__(self) -> str:
        return self.pattern if len(self.paths) == 1 else f"{self.pattern} ({len(self.paths)} files)"


def _matches(pattern: str) -> tuple[Path, ...]:
    pattern = os.path.expanduser(pattern)
    found = [pattern] if os.path.exists(pattern) else glob.glob(pattern, recursive=True)
    return tuple(map(Path, sorted(found, key=natural_order)))


def natural_order(path: str) -> list[str | int]:
    """Put part_2 before part_10, since files without coordinates are joined in this order."""
    return [int(piece) if position % 2 else piece for position, piece in enumerate(re.split(r"(\d+)", path))]


def _folder(location: Location) -> str:
    return Path(location.pattern).absolute().parent.name


def _stem(location: Location) -> str:
    path = Path(location.pattern)
    fixed = path.stem if path.exists() else re.split(r"[*?[]", path.stem)[0].strip("_-. ")
    return fixed or _folder(location)


def model_names(locations: Sequence[Location], taken: Sequence[str] = ()) -> list[str]:
    """The given names, and for the rest the shortest kind of name that tells the models apart."""
    namers: list[Callable[[Location], str]] = [
        _stem,
        lambda location: location.variable or _stem(location),
        _folder,
        lambda location: f"{_folder(location)}/{_stem(location)}",
    ]
    for namer in namers:
        names = [location.name or namer(location) for location in locations]
        if len({*names, *taken}) == len(names) + len(taken):
            return names
    raise ValueError("Two models have the same name. Name each one, as in unet=forecast.nc.")
