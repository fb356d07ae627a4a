"""Which cells count and how much: masks, weights and regions."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from stfmetrics.core.options import labels
from stfmetrics.measure.arrays import Constant, as_tensor
from stfmetrics.measure.regions import Cells, Regions


def grid_array(values: Any, name: str) -> Tensor:
    """An (H, W) option, on the CPU. A list of points is a grid of one row."""
    array = as_tensor(values, name).cpu()
    if array.ndim not in (1, 2):
        raise ValueError(f"`{name}` must have shape (height, width), not {tuple(array.shape)}.")
    return torch.atleast_2d(array)


def grid_mask(values: Any, name: str) -> Tensor:
    mask = grid_array(values, name)
    if mask.dtype != torch.bool and not ((mask == 0) | (mask == 1)).all():
        raise ValueError(f"`{name}` must hold only True and False (or 1 and 0). Compare first, as in `{name} > 0.5`.")
    return mask.bool()


def cell_sizes(values: Any, name: str, allowed: Tensor | None) -> Tensor:
    """Weights or areas, with 0 in place of whatever they hold on cells that are never scored."""
    sizes = grid_array(values, name).double()
    if allowed is not None and allowed.shape == sizes.shape:
        sizes = sizes.where(allowed, 0)
    if not (sizes.isfinite() & (sizes >= 0)).all() or not sizes.any():
        raise ValueError(
            f"`{name}` must be finite, not negative and not all zero on scored cells. Use `mask=` to leave cells out."
        )
    return sizes


def allowed_cells(land_mask: Any, mask: Any) -> Tensor | None:
    """True where neither mask excludes a cell."""
    ocean = None if land_mask is None else ~grid_mask(land_mask, "land_mask")
    chosen = None if mask is None else grid_mask(mask, "mask")
    if ocean is None or chosen is None:
        return chosen if ocean is None else ocean
    if ocean.shape != chosen.shape:
        raise ValueError(
            f"`land_mask` has shape {tuple(ocean.shape)} and `mask` {tuple(chosen.shape)}. Give them one grid."
        )
    return ocean & chosen


class LandMaskMixin:
    """Owns the options that say which cells count and how much: `land_mask`, `mask`, `weights` and `regions`."""

    #: Options that this metric cannot honour, each with the reason.
    refuses: ClassVar[Mapping[str, str]] = {}

    def refuse(self, **options: Any) -> None:
        for name, value in options.items():
            if value is not None and name in self.refuses:
                raise ValueError(f"{type(self).__name__} does not take `{name}`: {self.refuses[name]}.")

    def choose_cells(self, land_mask: Any, mask: Any, weights: Any, regions: Any, points: bool) -> Cells:
        self.refuse(land_mask=land_mask, mask=mask, weights=weights, regions=regions)
        given = {"land_mask": land_mask, "mask": mask, "weights": weights}
        given |= {f"regions[{name!r}]": one for name, one in regions.items()} if isinstance(regions, Mapping) else {}
        for name, values in given.items():
            if values is not None and (found := as_tensor(values, name)).ndim != 2 - points:
                wanted = "(points,)" if points else "(height, width)"
                raise ValueError(f"`{name}` must have shape {wanted}, not {tuple(found.shape)}.")
        allowed = allowed_cells(land_mask, mask)
        shapes = {}
        if allowed is not None:
            if not allowed.any():
                raise ValueError(
                    "No cell is left to score. `land_mask` is True on land, and `mask` is True where scored."
                )
            shapes["mask" if land_mask is None else "land_mask"] = tuple(allowed.shape)
        if weights is not None:
            weights = cell_sizes(weights, "weights", allowed)
            shapes["weights"] = tuple(weights.shape)
        if regions is not None:
            if not isinstance(regions, Mapping) or not regions:
                raise ValueError("`regions` must be a dict of name to (height, width) mask, with at least one entry.")
            regions = {name: grid_mask(region, f"regions[{name!r}]") for name, region in regions.items()}
            shapes |= {f"regions[{name!r}]": tuple(region.shape) for name, region in regions.items()}
        if shapes:
            # A band has only one of the grid's lengths.
            grid = (max(lengths, key=lambda length: length > 1) for lengths in zip(*shapes.values(), strict=True))
            Cells(shapes=tuple(shapes.items())).check(tuple(grid))
        if weights is not None and not weights.all():
            allowed = weights > 0 if allowed is None else allowed & (weights > 0)
        return Cells(
            allowed=None if allowed is None else Constant(allowed),
            weights=None if weights is None else Constant(weights / weights.max()),
            regions=None if regions is None else Regions.of(labels(list(regions), "regions") or (), regions.values()),
            shapes=tuple(shapes.items()),
        )
