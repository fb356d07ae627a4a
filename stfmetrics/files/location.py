"""Where an input is: `[NAME=]FILE[:VARIABLE,...]`, with FILE a path, a URL or a pattern; or objects in memory."""

import glob
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from stfmetrics.files.stored import reading


@dataclass(frozen=True, eq=False)
class Location:
    pattern: str
    #: Paths and URLs as text, or arrays and xarray objects.
    items: tuple[Any, ...]
    variable: str | None = None
    name: str | None = None

    @classmethod
    def of(cls, given: Any, role: str) -> "Location":
        """From text, a path, an object, or a list of those. `role` stands for an object in messages."""
        if isinstance(given, str | os.PathLike):
            return cls.parse(os.fspath(given))
        if not isinstance(given, list | tuple):
            return cls(role, (given,))
        if not (parts := [cls.of(one, role) for one in given]) or len({part.variable for part in parts}) > 1:
            raise ValueError(f"The list for {role} must hold at least one file, and name the same variables for each.")
        return replace(parts[0], items=tuple(item for part in parts for item in part.items))

    @classmethod
    def parse(cls, text: str) -> "Location":
        """A path may itself hold `=` or `:`, so the reading under which files exist is the one meant."""
        named = re.fullmatch(r"((?:(?!://)[^=])+)=(.*)", text)
        readings: list[tuple[Any, ...]] = [(None, text), *([named.groups()] if named else [])]
        for name, located in readings[-1:] if is_url(text) else readings:
            head, _, tail = located.rpartition(":")
            splits = [(located, None), (head, tail)]
            for pattern, variable in splits[:1] if is_url(located) and "/" not in head.partition("://")[2] else splits:
                if paths := _matches(pattern):
                    return cls(shown(pattern), paths, variable or None, name)
        raise ValueError(
            f"No file matches {shown(text)!r}. Give FILE, FILE:VARIABLE, or a quoted pattern such as 'fc/*.nc'."
        )

    @property
    def variables(self) -> list[str]:
        return split_names(self.variable)

    def __str__(self) -> str:
        return self.pattern if len(self.items) == 1 else f"{self.pattern} ({len(self.items)} files)"


def split_names(text: str | None) -> list[str]:
    return [name.strip() for name in (text or "").split(",") if name.strip()]


def is_url(path: str) -> bool:
    return "://" in path


def shown(path: str) -> str:
    """Without a URL's password and query, which would end up in a report."""
    return re.sub(r"(?<=://)[^/@]*@|\?[^/]*=.*", "", path) if is_url(path) else path


def _matches(pattern: str) -> tuple[str, ...]:
    if is_url(pattern):
        import fsspec

        with reading(shown(pattern)):
            system, path = fsspec.url_to_fs(pattern)
            if system.exists(path) or any(map(system.exists, zarr_markers(path))):
                return (pattern,)
            protocol, chained, rest = pattern.partition("::")
            found = [system.unstrip_protocol(one) for one in (system.glob(path) if "*" in path else ())]
            found = [one + chained + rest for one in found] if is_url(protocol) else found
    else:
        pattern = os.path.expanduser(pattern)
        found = [pattern] if os.path.exists(pattern) else glob.glob(pattern, recursive=True)
    return tuple(sorted(found, key=natural_order))


def zarr_markers(path: str) -> list[str]:
    """The files of which a Zarr store has one. A web server need not list its folders."""
    could_be = Path(path).suffix in ("", ".zarr") or os.path.isdir(path)
    return [f"{path.rstrip('/')}/{name}" for name in ("zarr.json", ".zgroup", ".zarray") if could_be]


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
