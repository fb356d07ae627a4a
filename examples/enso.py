"""Score a persistence forecast of sea-surface temperature anomalies by its Nino3.4 index."""

import torch
from records import following, optional_path, persistence, print_by_lead, print_table, read, weather

import stfmetrics as stf

LEADS = 14  # The 3-month running mean turns them into 12.


def main() -> None:
    path = optional_path(__doc__, "Monthly temperature in netCDF, with sst (time, lat, lon), such as NOAA's ERSSTv5")
    if path is None:
        anomalies, grid = weather(240, 24, 48, memory=0.9), {}  # ICAR-ENSO's grid is the default.
    else:
        anomalies, lat, lon = read(path, "sst", "lat", "lon")
        for month in range(12):
            anomalies[month::12] -= anomalies[month::12].mean(0)
        grid = {"lat": lat, "lon": lon, "weights": stf.latitude_weights(lat)}

    suite = stf.presets.enso(layout="BTHW", **grid)
    # The correlation runs across all the samples, however they are batched. Land is NaN, so it is not scored.
    for starts in torch.arange(len(anomalies) - LEADS).split(16):
        suite.update(persistence(anomalies, starts, LEADS), following(anomalies, starts, LEADS))
    result = suite.result()
    print_by_lead("month", result, ["nino34_correlation", "nino34_weighted_correlation", "nino34_rmse"])
    print_table("grid", {"overall": {key: result.overall[key] for key in ("mse", "mae")}})


if __name__ == "__main__":
    main()
