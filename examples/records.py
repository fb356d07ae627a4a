"""What the examples share: records that are generated or read from a file, and the printing of tables."""

import argparse
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor


def optional_path(description: str, content: str) -> Path | None:
    """The command line's one argument."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("file", nargs="?", type=existing_file, help=f"{content}. Without it the data is generated.")
    return parser.parse_args().file


def existing_file(name: str) -> Path:
    if not Path(name).is_file():
        raise argparse.ArgumentTypeError(f"there is no file {name!r}")
    return Path(name)


def read(path: Path, *names: str) -> list[Tensor]:
    """Variables of a netCDF file, as float32. It needs the `cli` extra."""
    import xarray

    with xarray.open_dataset(path) as file:
        if missing := [name for name in names if name not in file.variables]:
            raise SystemExit(f"{path} has no variable {missing[0]!r}. This example reads {', '.join(names)}.")
        return [torch.tensor(file[name].values, dtype=torch.float32) for name in names]


def weather(steps: int, height: int, width: int, *, memory: float = 0.95, drift: int = 0) -> Tensor:
    """Smooth noise (steps, H, W) of variance 1 that keeps `memory` of itself, and moves `drift` cells, in each step."""
    knots = torch.randn(steps, height // 8, width // 8, generator=torch.Generator().manual_seed(0))
    for step in range(1, steps):
        knots[step] = memory * knots[step - 1] + (1 - memory**2) ** 0.5 * knots[step]
    fields = torch.nn.functional.interpolate(knots[None], (height, width), mode="bicubic")[0]
    return torch.stack([field.roll(drift * step, -1) for step, field in enumerate(fields / fields.std())])


class IceRecord(NamedTuple):
    """Daily concentration (day, H, W), NaN where not observed, and (H, W) maps of the grid."""

    concentration: Tensor
    land: Tensor
    cell_area: Tensor
    longitude: Tensor


ICE_FILE = "NSIDC concentration in netCDF, with ice_conc (time, y, x), cell_area and lon"


def ice_record(path: Path | None) -> IceRecord:
    if path is None:
        y, x = torch.meshgrid(torch.linspace(-1, 1, 64), torch.linspace(-1, 1, 48), indexing="ij")
        edge = torch.linspace(0.8, 0.5, 61).view(-1, 1, 1) + 0.04 * weather(61, 64, 48, memory=0.7)
        land = torch.hypot(x - 0.5, y - 0.6) < 0.3
        concentration = (0.5 + 4 * (edge - torch.hypot(x, y))).clamp(0, 1).masked_fill(land, torch.nan)
        return IceRecord(concentration, land, torch.full_like(x, 625), torch.atan2(x, y).rad2deg())
    concentration, cell_area, longitude = read(path, "ice_conc", "cell_area", "lon")
    # The flags for land, coast and the pole hole decode to just over 1, and would pass for full ice.
    flagged = concentration > 1.002
    return IceRecord(concentration.masked_fill(flagged, torch.nan), flagged.any(0), cell_area, longitude)


RAIN_FILE = "Radar in netCDF, with rain_rate (time, y, x) in mm/h, at 1 km and 5 minutes"


def rain_record(path: Path | None) -> Tensor:
    """Rain rates (time, H, W) in mm/h, at 1 km and 5 minutes, NaN where not observed."""
    if path is None:
        return (weather(40, 96, 96, memory=0.98, drift=1).exp() - 1.5).relu()
    return read(path, "rain_rate")[0]


def following(record: Tensor, starts: Tensor, leads: int) -> Tensor:
    """The frames after each start: (start, lead, H, W)."""
    return record[starts[:, None] + torch.arange(1, leads + 1)]


def persistence(record: Tensor, starts: Tensor, leads: int) -> Tensor:
    """The frame at each start, held for every lead."""
    return record[starts, None].expand(-1, leads, -1, -1)


def print_table(corner: str, rows: dict) -> None:
    """Print a dict of row label to a dict of column name to value."""
    lines = [[corner, *next(iter(rows.values()))]]
    lines += [[str(label), *map(_text, row.values())] for label, row in rows.items()]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for label, *cells in lines:
        print(label.ljust(widths[0]), *map(str.rjust, cells, widths[1:]), sep="  ")
    print()


def print_by_lead(corner: str, result, keys=None, every: int = 1) -> None:
    """Print a suite's scores that have only a lead axis: a row for each lead, and one for the overall values."""
    keys = keys or [key for key, axes in result.axes.items() if list(axes) == ["lead"]]
    per_lead, overall = result.per_lead, result.overall
    leads = list(enumerate(result.axes[keys[0]]["lead"]))[::every]
    rows = {lead: {key: per_lead[key][index] for key in keys} for index, lead in leads}
    print_table(corner, rows | {"overall": {key: overall[key] for key in keys}})


def print_by_threshold(corner: str, result) -> None:
    """Print the overall values of a suite's scores whose only further axis is the threshold."""
    keys = [key for key, axes in result.axes.items() if list(axes) == ["lead", "threshold"]]
    thresholds, overall = result.axes[keys[0]]["threshold"], result.overall
    print_table(corner, {level: {key: overall[key][index] for key in keys} for index, level in enumerate(thresholds)})


def _text(value) -> str:
    return f"{value:.0f}" if abs(value) >= 1000 else f"{value:.4g}"
