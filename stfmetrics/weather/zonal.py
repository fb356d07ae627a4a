"""Energy spectra along circles of latitude."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from stfmetrics.core import options as check
from stfmetrics.core.formula import Axes
from stfmetrics.core.metric import BaseDailyMetric
from stfmetrics.measure.arrays import as_tensor, numbers_on
from stfmetrics.measure.frames import Frames
from stfmetrics.measure.statistic import Measured, Shape, Statistic, Sums
from stfmetrics.metrics.latitude import row_latitudes

_EARTH_RADIUS = 6_367_500
# With no longitudes: how many times as wide as they are tall the cells of a global grid may be.
_WIDEST_CELLS = 1.8


class ZonalEnergy(Statistic, name="zonal_energy"):
    """Both fields' energy at each wavenumber, summed over the rows of a band that have no excluded cell."""

    lat: tuple[float, ...]
    band: tuple[float, ...]
    #: The count of longitudes, if they are known to circle the globe.
    columns: int | None
    compilable = False
    needs_grid = True

    @property
    def rows(self) -> tuple[int, ...]:
        return tuple(row for row, lat in enumerate(self.lat) if self.band[0] < abs(lat) < self.band[1])

    def measure(self, frames: Frames) -> Measured:
        rows = numbers_on(self.rows, frames.device, torch.int64)
        whole = frames.scored_map.index_select(1, rows).amin(-1).double().expand(frames.count, -1)
        circles = numbers_on(self.lat, frames.device)[rows].deg2rad().cos() * (2 * math.pi * _EARTH_RADIUS)
        measured = {"rows": whole.sum(1, keepdim=True)}
        for name in ("preds", "target"):
            # Float64, because the energy falls by more orders of magnitude than float32 holds.
            waves = torch.fft.rfft(getattr(frames, name).index_select(1, rows).double(), norm="forward")
            energy = ((whole * circles)[:, None] @ torch.view_as_real(waves).flatten(2).square()).unflatten(2, (-1, 2))
            measured[name] = torch.cat([energy[:, :, :1], 2 * energy[:, :, 1:]], 2).sum(-1)
        return measured

    def check(self, shape: Shape) -> None:
        if (shape.height, shape.width) != (len(self.lat), self.columns or shape.width):
            raise ValueError(
                f"The frames are {shape.height} x {shape.width}, but the coordinates are {len(self.lat)} latitudes by "
                f"{self.columns or 'any'} longitudes. Rows must be latitudes: correct `lat`, `lon` or `layout=`."
            )
        span = shape.width * abs(self.lat[-1] - self.lat[0]) / max(shape.height - 1, 1)
        if self.columns is None and 0 < span * _WIDEST_CELLS < 360:
            raise ValueError(
                f"A zonal spectrum needs a grid that circles the globe, and {shape.width} columns as far apart as the "
                f"rows cover {span:.0f} degrees. Pass every longitude, or `lon=` if they are that much further apart."
            )


class ZonalSpectrum(BaseDailyMetric):
    """Zonal energy spectrum: C abs(F_k)^2, twice for k above 0, as the mean over a band's rows, for p and t. From 0 up.

    F is a row's real FFT over its length, and C is its circumference in metres. The axes are `field` and `wavenumber`.
    A row with an excluded cell is left out.

    Args:
        lat: The latitude of each row, in degrees.
        band: Take the rows whose distance from the equator lies strictly between these, in degrees.
        lon: The longitudes, to check that they circle the globe in equal steps.

    Source: WeatherBench 2.
    """

    unit = "({data})^2 m"
    axes = {"field": ("preds", "target"), "wavenumber": ()}
    refuses: ClassVar[Mapping[str, str]] = {
        "regions": "a spectrum belongs to whole circles of latitude, so choose those with `band`",
        "weights": "its rows count alike",
    }
    default_members = "each"

    def __init__(self, *, lat: Any = None, band: Any = (30, 60), lon: Any = None, **options: Any) -> None:
        bounds, _ = check.one_or_many(band, "band")
        energy = ZonalEnergy(tuple(row_latitudes(lat).tolist()), bounds, None if lon is None else _columns(lon))
        if len(bounds) != 2 or not energy.rows:
            raise ValueError(f"`band` must be two latitudes such as (30, 60), with a row between them, not {band!r}.")
        super().__init__(energy, **options)

    def own_axes(self, sums: Sums) -> Axes:
        return {**self.axes, "wavenumber": tuple(range(sums.preds.shape[-1]))}

    def score(self, sums: Sums) -> Tensor:
        return torch.stack([sums.preds, sums.target], -2) / sums.rows[..., None, None]

    def review(self, sums: Sums) -> Iterator[str]:
        if not sums.rows.any():
            yield "Every row of the band has an excluded cell, so the zonal spectrum is NaN. It needs whole circles."


def _columns(lon: Any) -> int:
    places = as_tensor(lon, "lon").cpu().double().flatten()
    step = 360 / max(len(places), 1)
    expected = torch.arange(len(places), dtype=torch.float64, device="cpu") * step
    misses = ((places - places[:1] - direction * expected + 180) % 360 - 180 for direction in (1, -1))
    if len(places) < 3 or not any((miss.abs() < step / 10).all() for miss in misses):
        raise ValueError(
            f"A zonal spectrum needs a grid that circles the globe, and the {len(places)} longitudes of `lon` are not "
            f"{step:.4g} degrees apart. Pass every longitude once, in order."
        )
    return len(places)
