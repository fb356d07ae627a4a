"""Coarsen radar rain by 3, restore it by nearest and by bicubic interpolation, and print RainNet's scores of both."""

import torch
from records import RAIN_FILE, optional_path, print_table, rain_record
from torch.nn.functional import avg_pool2d, interpolate

import stfmetrics as stf

FACTOR, CLIP = 3, 10


def main() -> None:
    rain = rain_record(optional_path(__doc__, RAIN_FILE))
    height, width = (size // FACTOR * FACTOR for size in rain.shape[1:])
    # Downscaling has no lead, so T runs along a clip of consecutive frames.
    clips = rain[: len(rain) // CLIP * CLIP, :height, :width].unflatten(0, (-1, CLIP))

    suite = stf.presets.rainnet(layout="BTHW", pixel_size=1.0, step_hours=5 / 60)
    suite.add_metrics(
        {
            "rmse": stf.RMSE(layout="BTHW"),
            "spectral_distance": stf.LogSpectralDistance(layout="BTHW"),
            "wasserstein": stf.Wasserstein(layout="BTHW", bins=torch.linspace(0, 500, 10001)),
        }
    )
    rows = {}
    for method in ("nearest", "bicubic"):
        suite.reset()
        for target in clips.split(1):
            coarse = avg_pool2d(target, FACTOR)  # NaN wherever a block has a gap
            known = interpolate(coarse, scale_factor=FACTOR).isfinite()
            suite.update(interpolate(coarse.nan_to_num(), scale_factor=FACTOR, mode=method).relu(), target, mask=known)
        rows[method] = suite.overall()
    print_table("method", rows)
    print("Lower is better. The components are this project's, so the values do not compare with the paper's table.")


if __name__ == "__main__":
    main()
