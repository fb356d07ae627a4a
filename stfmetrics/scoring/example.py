"""One start's truth and forecasts, kept as the batches pass, for the report to show."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from torch import Tensor

from stfmetrics.files.schedule import ABSENT
from stfmetrics.files.stream import Portion
from stfmetrics.scoring.assembly import Assembly
from stfmetrics.scoring.cell_maps import cell_dims, coordinates

_MOST_LEADS, _MOST_CHANNELS, _LONGEST_SIDE = 4, 3, 256


def _spread(items: Any, most: int) -> list[int]:
    """The first, the last, and others evenly between."""
    return np.asarray(items)[np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)].tolist()


class Example:
    """It takes the middle one of the starts that have the most leads.

    Args:
        options: The scores' options, for their `channels` and `denormalize`.
        selected: The positions of the channels that are scored, if not all are.
        allowed: The cells that the masks keep.
    """

    def __init__(
        self, parts: Assembly, starts: range, options: Mapping[str, Any], selected: Any, allowed: np.ndarray | None
    ) -> None:
        self._parts, self._options, shape = parts, options, parts.domain.shape
        present = parts.aligned.schedule.truth[starts.start : starts.stop] != ABSENT
        fullest = np.flatnonzero(present.sum(1) == present.sum(1).max())
        row = int(fullest[len(fullest) // 2])
        self._start, self._leads = starts[row], _spread(np.flatnonzero(present[row]), _MOST_LEADS)
        self._channels = _spread(selected or range(len(parts.channel_units)), _MOST_CHANNELS)
        # The same step along both sides keeps a grid's shape.
        longest = _LONGEST_SIDE**2 if len(shape) == 1 else _LONGEST_SIDE
        self._cells = (slice(None, None, -(-max(shape) // longest)),) * len(shape)
        self._allowed = True if allowed is None else allowed[self._cells]
        self._frames: list[np.ndarray] = []
        self._models: list[str] = []

    def keep_from(self, portion: Portion) -> None:
        if not portion.starts.start <= self._start < portion.starts.stop:
            return
        self._models = list(portion.forecasts)
        for lead in (lead for lead in self._leads if portion.leads.start <= lead < portion.leads.stop):
            place = (self._start - portion.starts.start, lead - portion.leads.start)
            fields = [portion.target[place], *(one[place][0] for one in portion.forecasts.values())]
            frames = np.stack([self._thinned(field) for field in fields]).astype(np.float32)
            scored = self._allowed & ~np.isnan(frames[0])
            if portion.mask is not None:
                scored &= self._thinned(portion.mask.expand(portion.target.shape)[place])
            self._frames.append(np.where(scored, frames, np.nan))

    def _thinned(self, frame: Tensor) -> np.ndarray:
        return frame[(slice(None), *self._cells)].cpu().numpy()[self._channels]

    def array(self) -> xr.DataArray:
        """(model, lead, channel, *cells), with the truth as the first model."""
        parts, dims, units = self._parts, cell_dims(self._parts.domain), self._parts.channel_units
        schedule, values = parts.aligned.schedule, np.stack(self._frames, 1)
        if (scaling := self._options.get("denormalize")) is not None:
            mean, std = (np.broadcast_to(np.ravel(x), len(units))[self._channels] for x in scaling)
            values = (values.swapaxes(2, -1) * std + mean).swapaxes(2, -1)
        names = self._options.get("channels") or range(len(units))
        coords: dict[str, Any] = {
            "model": ["truth", *self._models],
            "lead": [schedule.leads[lead] for lead in self._leads],
            "channel": [names[channel] for channel in self._channels],
            "units": ("channel", [units[channel] or "" for channel in self._channels]),
        }
        for key, one in coordinates(parts.domain).items():
            coords[key] = one["dims"], np.asarray(one["data"])[self._cells[: len(one["dims"])]], one["attrs"]
        has_members = any(one.members > 1 for one in parts.aligned.forecasts.values())
        attrs = {"start": schedule.starts[self._start] + ", first member" * has_members}
        is_named = len(parts.quantities) == 1 and parts.quantities[0].truth.sample.has_axis_names
        name = parts.quantities[0].name if is_named else "value"
        return xr.DataArray(values, coords, ["model", "lead", "channel", *dims], name, attrs)
