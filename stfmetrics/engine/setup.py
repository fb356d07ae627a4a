"""The options that every metric takes. Statistics with the same setup share one pass over a batch."""

from dataclasses import dataclass
from typing import Any

from stfmetrics.core import options
from stfmetrics.core.options import Labels
from stfmetrics.engine.layout import Layout
from stfmetrics.measure.fields import Scaling
from stfmetrics.measure.regions import Cells


@dataclass(frozen=True)
class Setup:
    layout: Layout
    cells: Cells
    leads: Labels | None
    per_channel: bool
    channels: Labels | None
    denormalize: Scaling | None
    groups: Labels | None
    bootstrap: int
    seed: int
    #: How an ensemble meets a score of one forecast: by its "mean", or "each" member in turn.
    members: str = "mean"
    #: The positions of the channels to score, and of the channel that is read beside each.
    select: tuple[int, ...] | None = None
    partners: tuple[int, ...] | None = None
    per_cell: bool = False

    def describe(self) -> dict[str, Any]:
        """The setup as plain values, for a result's settings. Arrays appear as their shape and hash."""
        cells = self.cells
        described = vars(self) | {
            "layout": self.layout.preds,
            "cells": cells.allowed and repr(cells.allowed),
            "weights": cells.weights and repr(cells.weights),
            "regions": cells.regions and cells.regions.names,
            "per_cell": self.per_cell or None,
            "region_masks": cells.regions and repr(cells.regions.masks),
        }
        return {name: options.plain(value) for name, value in described.items()}


def parse_scaling(denormalize: Any) -> Scaling | None:
    if denormalize is None:
        return None
    if not isinstance(denormalize, tuple | list) or len(denormalize) != 2:
        raise ValueError(f"`denormalize` must be a pair (mean, std), not {denormalize!r}.")
    # Statistics are often kept as (C, 1, 1), ready to broadcast.
    parts = [options.plain(part.reshape(-1) if hasattr(part, "reshape") else part) for part in denormalize]
    means, stds = (part if isinstance(part, list) else [part] for part in parts)
    channels = max(len(means), len(stds))
    if not {len(means), len(stds)} <= {1, channels} or not channels:
        raise ValueError(
            f"`denormalize` has {len(means)} means and {len(stds)} stds. Give one, or one for each channel."
        )
    return tuple(
        (
            options.number(means[channel % len(means)], "denormalize mean"),
            options.number(stds[channel % len(stds)], "denormalize std", above=0),
        )
        for channel in range(channels)
    )
