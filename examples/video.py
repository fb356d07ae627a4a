"""Score one video forecast under each protocol: the same arrays give very different numbers."""

import numpy as np
import torch
from records import optional_path, print_table

import stfmetrics as stf


def moving_square(speed: float) -> torch.Tensor:
    """Ten frames of bytes, (T, H, W)."""
    centre = 14 + speed * torch.arange(1, 11).view(-1, 1, 1)
    distance = torch.maximum((torch.arange(64) - centre).abs(), (torch.arange(64)[:, None] - 30).abs())
    return (255 * torch.sigmoid(2 * (8 - distance))).to(torch.uint8)


def main() -> None:
    path = optional_path(__doc__, "An .npz file with the bytes preds and target, each (T, H, W)")
    video = {"preds": moving_square(3.3), "target": moving_square(3.0)} if path is None else dict(np.load(path))
    rows = {}
    for protocol in ("standard", "openstl", "predrnn"):
        suite = stf.presets.video(protocol=protocol, layout="THW")
        suite.update(video["preds"] / 255, video["target"] / 255)
        rows[protocol] = suite.overall()
    print_table("protocol", rows)


if __name__ == "__main__":
    main()
