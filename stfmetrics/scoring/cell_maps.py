"""`--maps`: a map beside each pointwise score, and the coordinates that place its cells."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from stfmetrics.core.metric import BaseDailyMetric
from stfmetrics.core.suite import Suite
from stfmetrics.files.domain import Domain
from stfmetrics.results.coordinates import coordinate
from stfmetrics.results.result import CURVE_AXES

# A map shows every region, and each of its cells pools all the samples.
_NOT_FOR_MAPS = ("regions", "bootstrap", "average", "per_cell")


def add_maps(suite: Suite) -> None:
    """Give each score that is formed cell by cell a twin, `<key>_map`. A histogram of each cell would be no map."""
    maps: dict[str, BaseDailyMetric] = {}
    for key, member in suite.items(keep_base=True):
        assert isinstance(member, BaseDailyMetric)
        options = {name: value for name, value in member.given_options.items() if name not in _NOT_FOR_MAPS}
        is_curve = not set(member.axes).isdisjoint(CURVE_AXES)
        if not is_curve and not member.setup.per_cell and type(member)(**options).has_map:
            maps[f"{key}_map"] = type(member)(per_cell=True, **options)
    if not maps and not any(member.setup.per_cell for member in suite.members.values()):
        raise ValueError(
            f"--maps needs a score that is formed cell by cell, such as rmse, and none of {', '.join(suite.members)} "
            "is. Add one, or leave it out."
        )
    suite.add_metrics(maps)


@contextmanager
def explaining_size() -> Iterator[None]:
    """The size of a map's state shows with the first batch. Say which of the run's options make it smaller."""
    try:
        yield
    except ValueError as error:
        cause, is_too_large, _ = str(error).partition(" Map fewer")
        if not is_too_large:
            raise
        fix = "Map fewer --leads, --levels or variables (FILE:A,B), or leave out --group-by or --maps."
        raise ValueError(f"{cause.replace('The state', 'One map')} {fix}") from None


def cell_dims(domain: Domain) -> list[str]:
    return ["point"] if domain.reference.is_points else ["y", "x"]


def coordinates(domain: Domain) -> dict[str, dict[str, Any]]:
    """Where the scored cells are, in the form of `Result.coords`."""
    places, dims, found = domain.reference, cell_dims(domain), {}
    for name, axis_name, values in zip(("lat", "lon"), "yx", domain.degrees() or (), strict=False):
        found[name] = coordinate(name, values, dims if values.ndim == len(dims) else [axis_name])
    if places.is_geographic and not places.is_points:
        return found | {"y": found["lat"], "x": found["lon"]}
    for position, name in enumerate("yx"):
        if (ruler := places.ruler(position)) is not None and not places.is_geographic:
            axis = 0 if places.is_points else position
            found[name] = coordinate(name, ruler[domain.crop[axis]], [dims[axis]], places.ruler_units(position))
    if names := places.point_names:
        found["point"] = {"dims": dims, "data": [names[position] for position in domain.crop[0]], "attrs": {}}
    return found
