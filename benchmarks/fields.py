"""Generated forecasts that look enough like the real ones: smooth, with dry areas, edges and coasts."""

import torch
from torch.nn.functional import interpolate


def smooth(*shape, seed=0):
    """Values in [0, 1] that vary over some 16 cells."""
    *leading, height, width = shape
    generator = torch.Generator().manual_seed(seed)
    coarse = torch.rand(1, torch.Size(leading).numel(), height // 16 + 2, width // 16 + 2, generator=generator)
    return interpolate(coarse, (height, width), mode="bilinear").view(shape)


def images(*shape, members=None):
    """A forecast and its truth in [0, 1], as B[M]TCHW."""
    target = smooth(*shape)
    if members is None:
        return 0.7 * target + 0.3 * smooth(*shape, seed=1), target
    return 0.7 * target[:, None] + 0.3 * smooth(shape[0], members, *shape[1:], seed=1), target


def rain(*shape):
    """Rates in mm/h, with two thirds of the cells dry."""
    return tuple(200 * (field - 0.58).relu() ** 2 for field in images(*shape))


def vil(*shape, members=None):
    """Whole numbers from 0 to 255."""
    return tuple((500 * (field - 0.45)).clamp(0, 255).floor() for field in images(*shape, members=members))


def ice(*shape):
    return tuple((4 * field - 1.7).clamp(0, 1) for field in images(*shape))


def arctic(*shape):
    """One cap of ice with a ragged edge, and NaN on land."""
    height, width = shape[-2:]
    radius = torch.hypot(torch.linspace(-1, 1, height)[:, None], torch.linspace(-1, 1, width))
    preds, target = ((8 * (0.35 + 0.4 * field - radius)).clamp(0, 1) for field in images(*shape))
    return preds, target.masked_fill(land(height, width), torch.nan)


def nsidc_persistence(path, samples, leads):
    import xarray

    days = torch.tensor(xarray.load_dataset(path)["ice_conc"].values, dtype=torch.float32)
    # Flags for land and the pole lie just above 1.
    days, starts = days.masked_fill(days > 1.001, torch.nan)[:, None], range(0, 2 * leads * samples, 2 * leads)
    preds = torch.stack([days[start].nan_to_num().expand(leads, -1, -1, -1) for start in starts])
    return preds, torch.stack([days[start + 1 : start + 1 + leads] for start in starts])


def land(height, width):
    return interpolate(smooth(1, 1, height // 6, width // 6, seed=2), (height, width), mode="bilinear")[0, 0] > 0.6


def sectors(count, height, width):
    """Regions that meet at the middle of the grid, as the Arctic seas do."""
    angle = torch.atan2(torch.arange(height)[:, None] - height / 2, torch.arange(width) - width / 2)
    sector = ((angle / (2 * torch.pi) + 0.5) * count).long() % count
    return {f"sea {index}": sector == index for index in range(count)}
