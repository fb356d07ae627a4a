"""The weather preset on a quarter-degree grid, and what maps and `select` cost. Default settings, with a warm cache."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch

import stfmetrics as stf
from benchmarks.timing import against, best_times, extra_bytes, in_mode, print_header, print_row, start, warmed

LAT, LON = np.linspace(90, -90, 721), np.arange(1440) / 4


def fields(count, *shape, device):
    generator = torch.Generator().manual_seed(0)
    return [torch.rand(shape, generator=generator).to(device) for _ in range(count)]


def terms(preds, target, climatology=None):
    error = preds - target
    yield from (error, abs(error), error * error)
    if climatology is not None:
        p, t = preds - climatology, target - climatology
        yield from (p * p, t * t, p * t)


def numpy_sums(weights, *arrays):
    """One matrix product for each term gives all the regions. The frames are spread over the threads."""

    def of_frame(*frame):
        return weights @ np.stack([term.ravel() for term in terms(*frame)], -1)

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return list(pool.map(of_frame, *(x.numpy().reshape(-1, 721, 1440) for x in arrays)))


def numpy_boxes(rows, boxes, *arrays):
    """It knows that each region is a box: bands come from row sums, and the others from slices. It handles no gaps."""

    def of_frame(*frame):
        sums = []
        for term in terms(*frame):
            by_row = term.sum(1)
            sums += [(by_row[y] if x.all() else term[y].compress(x, 1).sum(1)) @ rows[y] for y, x in boxes]
        return sums

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return list(pool.map(of_frame, *(x.numpy().reshape(-1, 721, 1440) for x in arrays)))


def xarray_sums(weights, *arrays):
    import xarray as xr

    weights = xr.DataArray(weights.reshape(-1, 721, 1440), dims=["region", "lat", "lon"])
    named = (xr.DataArray(x.numpy(), dims=["start", "lead", "channel", "lat", "lon"]) for x in arrays)
    return [xr.dot(term, weights, dim=["lat", "lon"], optimize=True).sum("start") for term in terms(*named)]


def preset(device):
    columns = ["Default, ms", "Times a read (limit)", "xarray (target)", "NumPy", "NumPy, boxes", "Eager, ms"]
    print_header("Weather preset, 2 x 20 channels, 13 regions", *columns, "Extra MB")
    preds, target, normal = fields(3, 1, 2, 20, 721, 1440, device=device)
    rows, masks = stf.latitude_weights(LAT).float().numpy(), np.stack(list(stf.weather.regions(LAT, LON).values()))
    weights, boxes = (masks * rows).reshape(13, -1), [(mask.any(1), mask.any(0)) for mask in masks]
    for name, options, keywords in [
        ("RMSE, MAE, bias", {}, {}),
        ("With ACC and activity", {"anomalies": True}, {"climatology": normal}),
        (
            "With those, denormalised",
            {"anomalies": True, "denormalize": (range(20), range(1, 21))},
            {"climatology": normal},
        ),
    ]:
        build = partial(stf.presets.weather, lat=LAT, lon=LON, regions="all", **options)
        arrays = [preds, target, *keywords.values()]
        calls = {
            "default": warmed(build, preds, target, **keywords),
            "eager": in_mode("eager", partial(build().update, preds, target, **keywords)),
            "read": lambda arrays=arrays: [x.sum() for x in arrays],
        }
        if device.type == "cpu":
            calls["xarray"] = partial(xarray_sums, weights, *arrays)
            calls["NumPy"] = partial(numpy_sums, weights, *arrays)
            calls["boxes"] = partial(numpy_boxes, rows[:, 0], boxes, *arrays)
        times = best_times(calls, device)
        ratios = [
            against(times[rival] / times["default"], 10) if rival in times else ""
            for rival in ("xarray", "NumPy", "boxes")
        ]
        read, memory = (
            against(times["default"] / times["read"], 4, at_least=False),
            extra_bytes(calls["default"], device),
        )
        print_row(
            name, f"{1e3 * times['default']:.3g}", read, *ratios, f"{1e3 * times['eager']:.3g}", round(memory / 1e6)
        )


def maps(device):
    print_header("RMSE as a map", "Default, ms", "Times the score without it (limit)")
    for shape in [(3, 10, 1, 400, 352), (16, 10, 1, 400, 352), (64, 10, 1, 400, 352), (64, 10, 1, 64, 64)]:
        batch = fields(2, *shape, device=device)
        times = best_times({kind: warmed(partial(stf.RMSE, per_cell=kind), *batch) for kind in (True, False)}, device)
        print_row(
            " x ".join(map(str, shape)), f"{1e3 * times[True]:.3g}", against(times[True] / times[False], 2, False)
        )


def selections(device):
    print_header("RMSE of 3 x 10 x 20 x 400 x 352", "Default, ms", "Times those channels alone", "Extra MB")
    batch = fields(2, 3, 10, 20, 400, 352, device=device)
    for select in ([7], [7, 2, 19]):
        alone = [x[:, :, select] for x in batch]
        calls = {
            "selected": warmed(partial(stf.RMSE, select=select), *batch),
            "alone": warmed(partial(stf.RMSE, per_channel=True), *alone),
        }
        times, memory = best_times(calls, device), extra_bytes(calls["selected"], device)
        print_row(
            f"select={select}",
            f"{1e3 * times['selected']:.3g}",
            f"{times['selected'] / times['alone']:.3g}",
            f"{memory / 1e6:.1f}",
        )


if __name__ == "__main__":
    arguments, chosen = start(__doc__)
    for table in (preset, maps, selections):
        if chosen(table.__name__):
            table(arguments.device)
