"""Score a persistence forecast of generated storms, stored as bytes like SEVIR's VIL, as Earthformer would."""

import torch
from records import following, persistence, print_by_lead, print_by_threshold, weather

import stfmetrics as stf

LEADS, MINUTES = 12, 5


def main() -> None:
    vil = (90 * weather(28, 96, 96, memory=0.99, drift=1)).clamp(0, 255).to(torch.uint8)
    suite = stf.presets.sevir(protocol="earthformer", layout="BTHW", leads=[MINUTES * (k + 1) for k in range(LEADS)])
    for starts in torch.arange(len(vil) - LEADS).split(4):
        suite.update(persistence(vil, starts, LEADS), following(vil, starts, LEADS))
    result = suite.result()
    print_by_lead("minutes", result)
    print_by_threshold("threshold", result)


if __name__ == "__main__":
    main()
