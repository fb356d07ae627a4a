"""What the files tell the scores of global weather: the cells' areas, their regions, and the pairs of winds."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from stfmetrics import weather
from stfmetrics.files.domain import Domain
from stfmetrics.files.location import split_names
from stfmetrics.files.notes import Notes
from stfmetrics.metrics.latitude import latitude_weights

_SAME_DEGREES = 0.02
#: The eastward and the northward component, as GRIB, WeatherBench, CMIP and CF name them. The rest of the name agrees.
_COMPONENTS = {
    r"(\d+m_|)u(_component_of_wind.*)": r"\1v\2",
    r"(\d*)u((?:\d+m?|a|as|wnd|grd)?(?:_[\d.]+)?)": r"\1v\2",
    r"(\d*)U((?:\d+M?|GRD)?(?:_[\d.]+)?)": r"\1V\2",
    r"()eastward(_wind.*)": r"\1northward\2",
}


def weather_options(given: Mapping[str, Any], domain: Domain, has_climatology: bool, notes: Notes) -> dict[str, Any]:
    """The preset's options that follow from the files and from those that are `given`."""
    options: dict[str, Any] = {}
    channels, only = list(map(str, given.get("channels") or ())), np.ravel(given.get("only") or [])
    if has_climatology or {"acc", "activity"} & set(only):
        options["anomalies"] = True
    if "wind" in given:
        options["wind"] = _on_each_level(given["wind"], channels)
    elif given.get("select") is None and (winds := _find_winds(channels)):
        options["wind"] = winds
        notes.facts["Winds"] = "; ".join(f"{name} from {u} and {v}" for name, (u, v) in winds.items())
    return options if "lat" in given or "weights" in given else options | _areas(domain, notes)


def _areas(domain: Domain, notes: Notes) -> dict[str, Any]:
    places, degrees = domain.reference, domain.degrees()
    if degrees and not places.is_points and degrees[0].ndim == 1:
        notes.facts["Weights"] = "the area of each row, from the files' latitudes"
        return {"lat": degrees[0], "lon": degrees[1]}
    if stated := places.stated_area():
        notes.facts["Weights"] = f"the file's {stated[0]}"
        return {"weights": np.nan_to_num(domain.cut(stated[1]))}
    if not places.is_points:
        raise ValueError(
            f"--preset weather weighs cells by their area, and {places.stored.path} has no latitude for each row. "
            "Give it `lat` and `lon` coordinates, or pass the areas as --weights FILE."
        )
    notes.facts["Weights"] = "equal for all points (--weights FILE, or --weights latitude for a grid saved as points)"
    return {}


def weights_by_latitude(domain: Domain) -> np.ndarray:
    """Of each row; or of points that lie in rows, as on a reduced Gaussian grid, each one's share of its row."""
    places = domain.reference
    if (latitudes := places.row_latitudes()) is not None:
        return domain.cut(latitude_weights(latitudes).numpy())[:, :1]
    if places.is_points and places.latitude is not None:
        rows, row_of, sizes = np.unique(places.latitude, return_inverse=True, return_counts=True)
        if np.median(sizes) > 1:
            return domain.cut((latitude_weights(rows).numpy()[:, 0] / sizes)[row_of])
    raise ValueError("--weights latitude needs cells that lie in rows of one latitude each. Pass --weights FILE.")


def region_names(given: Any) -> list[str] | None:
    """None if it is a file or an array. A file of the same name comes first."""
    names = split_names(given) if isinstance(given, str) else given
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        return None
    if not all(re.fullmatch(r"[\w -]+", name) and not os.path.exists(name) for name in names):
        return None
    if unknown := [name for name in names if name not in (*weather.REGIONS, "all")]:
        raise ValueError(
            f"--regions has {unknown[0]!r}, which is neither a file nor a known region. "
            f"Choose all, or from {', '.join(weather.REGIONS)}."
        )
    return list(weather.REGIONS if "all" in names else dict.fromkeys(names))


def regions_by_name(names: Sequence[str], domain: Domain) -> dict[str, Any]:
    if (degrees := domain.degrees()) is None:
        raise ValueError(
            f"Regions by name need latitudes and longitudes, and {domain.reference.stored.path} has none. "
            "Give --regions a file of masks."
        )
    return weather.regions(*degrees, list(names), points=domain.reference.is_points)


def require_same_degrees(coords: Mapping[str, Any], domain: Domain) -> None:
    """A built suite's weights and regions lie on the latitudes and longitudes that it was given."""
    for name, found in zip(("lat", "lon"), domain.degrees() or (), strict=False):
        own = np.asarray(coords[name]["data"]) if name in coords else found
        if own.shape != found.shape or (np.abs((own - found + 180) % 360 - 180) > _SAME_DEGREES).any():
            raise ValueError(
                f"The suite was built with another `{name}` than the truth has, which runs from {found.flat[0]:g} to "
                f"{found.flat[-1]:g}. Give the preset's name, so that it takes them from the files."
            )


def _find_winds(channels: Sequence[str]) -> dict[str, tuple[str, str]]:
    """By a name that keeps the height or the level, such as `wind_10` or `wind_500`."""
    pairs = [
        (u, found.expand(northward))
        for u in channels
        for eastward, northward in _COMPONENTS.items()
        if (found := re.fullmatch(eastward, u)) and found.expand(northward) in channels
    ]
    return _named(pairs)


def _on_each_level(wind: Any, channels: Sequence[str]) -> Any:
    """A pair of variables that have levels stands for a pair on each level. Anything else stays as it is."""
    if not isinstance(wind, list | tuple) or len(wind) != 2 or set(wind) & set(channels):
        return wind
    levels = [level for variable, _, level in (name.rpartition("_") for name in channels) if variable == wind[0]]
    pairs = [(f"{wind[0]}_{level}", f"{wind[1]}_{level}") for level in levels]
    return _named([pair for pair in pairs if pair[1] in channels]) or wind


def _named(pairs: Sequence[tuple[str, str]]) -> dict[str, tuple[str, str]]:
    names = ["_".join(["wind", *re.findall(r"\d[\d.]*[mM]?", u)]) for u, _ in pairs]
    return {name if names.count(name) == 1 else "_".join(pair): pair for name, pair in zip(names, pairs, strict=True)}
