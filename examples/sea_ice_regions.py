"""Compare damped persistence with persistence of sea ice, by region, with paired intervals."""

import torch
from records import ICE_FILE, following, ice_record, optional_path, persistence, print_table

import stfmetrics as stf

PAST, LEADS, BATCH, DAMPING = 14, 7, 4, 0.8
# Forecasts that start on neighbouring days share their errors, so this many are resampled together.
BLOCK = 5
# Each sector is 90 degrees wide, east of this longitude.
SECTORS = {"Atlantic": -45, "Siberian": 45, "Pacific": 135, "Canadian": 225}


def damped_persistence(record, starts):
    """Let the anomaly at the start fade. A short record has no climatology, so the recent trend stands in for it."""
    past = following(record, starts - PAST, PAST)
    days = torch.arange(1.0 - PAST, 1).view(-1, 1, 1)
    slope = (past * (days - days.mean())).sum(1, keepdim=True) / (days - days.mean()).square().sum()
    trend_now = past.mean(1, keepdim=True) - slope * days.mean()
    lead = torch.arange(1, LEADS + 1).view(-1, 1, 1)
    return (trend_now + slope * lead + DAMPING**lead * (past[:, -1:] - trend_now)).clamp(0, 1)


def main() -> None:
    record = ice_record(optional_path(__doc__, ICE_FILE))
    ice = record.concentration
    regions = {name: (record.longitude - west) % 360 < 90 for name, west in SECTORS.items()}
    plain = stf.presets.sea_ice(
        only=["iiee", "rmse"],
        layout="BTHW",
        land_mask=record.land,
        cell_area=record.cell_area,
        regions=regions | {"All": ~record.land},
        bootstrap=1000,
    )
    damped = plain.clone()

    for starts in torch.arange(PAST - 1, len(ice) - LEADS).split(BATCH):
        preds, target = damped_persistence(ice, starts), following(ice, starts, LEADS)
        # Both are scored on the same cells: those observed on every day of the trend.
        shared = {"mask": preds[:, :1].isfinite(), "sample_id": starts // BLOCK}
        damped.update(preds, target, **shared)
        plain.update(persistence(ice, starts, LEADS), target, **shared)

    ours, baseline = damped.result(), plain.result()
    difference, low, high = stf.compare(ours, baseline, level=0.95, overall=True)
    columns = {
        "persistence": baseline.overall,
        "damped": ours.overall,
        "difference": difference,
        "low": low,
        "high": high,
        "skill": stf.skill(ours, baseline, overall=True),
    }
    for key, axes in ours.axes.items():
        rows = enumerate(axes["region"])
        print_table(key, {region: {name: by_key[key][i] for name, by_key in columns.items()} for i, region in rows})
    print("iiee is in km2. Damping helps where the 95% interval, low to high, lies below 0.")


if __name__ == "__main__":
    main()
