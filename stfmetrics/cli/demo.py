"""Made-up radar data: showers that drift, grow and fade, and two nowcasts of them."""

from pathlib import Path

import numpy as np
import xarray as xr

from stfmetrics.results.atomic import atomic_path
from stfmetrics.scoring.run import require_writable

_SIZE, _TIMES, _LEADS, _SHOWERS = 64, 104, 8, 9
_STEP = np.timedelta64(5, "m")
# Cells for each step, along rows and columns.
_WIND = np.array([0.5, 1.2])


def _rain(moment: float, shift: np.ndarray, blur: float = 0) -> np.ndarray:
    """The showers as they are at one moment, moved by `shift` cells on a grid that wraps around."""
    random = np.random.default_rng(0)
    centres, radii = random.uniform(0, _SIZE, (_SHOWERS, 2)), random.uniform(2.5, 5.5, _SHOWERS)
    peaks = random.uniform(4, 20, _SHOWERS) * np.sin(moment / 14 + random.uniform(0, np.pi, _SHOWERS)) ** 2
    offsets = (np.arange(_SIZE) - (centres + shift)[..., None] + _SIZE / 2) % _SIZE - _SIZE / 2
    widths = np.hypot(radii, blur)
    rows, columns = np.exp(-((offsets / widths[:, None, None]) ** 2) / 2).swapaxes(0, 1)
    return np.einsum("s,sy,sx->yx", peaks * (radii / widths) ** 2, rows, columns).astype(np.float32)


def write_demo_files(out: Path) -> list[str]:
    """Write the truth and the forecasts, and return the arguments of the command that scores them."""
    require_writable(out)
    times, leads = np.datetime64("2024-06-01T12:00") + np.arange(_TIMES) * _STEP, np.arange(1, _LEADS + 1)
    starts = range(_TIMES - _LEADS)
    grid = {axis: (axis, np.arange(_SIZE, dtype=float), {"units": "km"}) for axis in "yx"}
    rows, columns = np.ogrid[:_SIZE, :_SIZE]
    is_seen = np.hypot(rows - _SIZE / 2, columns - _SIZE / 2) < 0.56 * _SIZE
    truth = [np.where(is_seen, _rain(time, time * _WIND), np.float32("nan")) for time in range(_TIMES)]
    arrays = {"radar": xr.DataArray(truth, {"time": times, **grid}, ("time", "y", "x"))}
    axes = {"init_time": times[: len(starts)], "lead_time": leads * _STEP, **grid}
    # Both carry the showers along with a wind that is too weak. One also smooths them, more at longer leads.
    for name, speed, blur in (("advection", 0.55, 0.0), ("smoothed", 0.75, 0.8)):
        values = [[_rain(start, (start + speed * lead) * _WIND, blur * lead) for lead in leads] for start in starts]
        arrays[name] = xr.DataArray(values, axes, tuple(axes))
    paths = {name: out / "data" / f"{name}.nc" for name in arrays}
    for name, array in arrays.items():
        with atomic_path(paths[name]) as draft:
            array.assign_attrs(units="mm/h").to_dataset(name="rain_rate").to_netcdf(draft, engine="netcdf4")
    options = f"--preset nowcast --baseline persistence --bootstrap 200 --block {_LEADS} --maps".split()
    files = [paths["advection"], paths["smoothed"], "--truth", paths["radar"], "--out", out]
    return ["score", *map(str, files), *options]
