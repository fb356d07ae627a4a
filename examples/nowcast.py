"""Score a persistence nowcast of radar rain: by lead, by threshold, and by the size of the FSS window."""

import torch
from records import (
    RAIN_FILE,
    following,
    optional_path,
    persistence,
    print_by_lead,
    print_by_threshold,
    print_table,
    rain_record,
)

import stfmetrics as stf

MINUTES = [5, 10, 15, 20, 25, 30]
THRESHOLDS, WINDOWS = [0.1, 1.0, 5.0], [5, 17, 33]


def main() -> None:
    rain, leads = rain_record(optional_path(__doc__, RAIN_FILE)), len(MINUTES)
    suite = stf.presets.nowcast(thresholds=THRESHOLDS, windows=WINDOWS, layout="BTHW", leads=MINUTES)
    for starts in torch.arange(0, len(rain) - leads, leads).split(2):
        preds = persistence(rain, starts, leads)
        # The radar's gaps move. Those in the truth are left out anyway, and those at the start need the mask.
        suite.update(preds, following(rain, starts, leads), mask=preds[:, :1].isfinite())
    result = suite.result()
    print_by_lead("minutes", result)
    print_by_threshold("mm/h", result)
    names = [f"fss_{window}km" for window in WINDOWS]
    by_threshold = zip(THRESHOLDS, result.overall["fss"], strict=True)
    print_table("mm/h", {threshold: dict(zip(names, fss, strict=True)) for threshold, fss in by_threshold})


if __name__ == "__main__":
    main()
