"""Score an ensemble forecast of one index, and see whether its spread matches its error."""

import argparse

import numpy as np
from records import existing_file, print_by_lead, print_table

import stfmetrics as stf


def overconfident_ensemble():
    """Four members (start, member, lead) with half the spread that they should have, and the truth (start, lead)."""
    noise = np.random.default_rng(0).standard_normal
    spread = np.linspace(0.2, 0.9, 45)
    signal = noise((500, 45)) * np.sqrt(1 - spread**2)
    return signal[:, None] + 0.5 * spread * noise((500, 4, 45)), signal + spread * noise((500, 45))


def mjo_ensemble(forecast_path, observed_path):
    import xarray

    forecast = xarray.load_dataset(forecast_path, decode_timedelta=False)["RMM1"].transpose("S", "M", "L")
    observed = xarray.load_dataset(observed_path)["rmm1"].to_series()
    # Lead 0.5 is the mean of the start day. Some observations have no date, and some dates no observation.
    valid = forecast["S"].values[:, None] + forecast["L"].values.astype(int) * np.timedelta64(1, "D")
    truth = observed[observed.index.notna()].reindex(valid.ravel())
    return forecast.values, truth.to_numpy().reshape(valid.shape)


def main() -> None:
    parser = argparse.ArgumentParser(description=f"{__doc__} Without files the data is generated.")
    parser.add_argument("forecast", nargs="?", type=existing_file, help="netCDF with RMM1 (S, M, L), as in SubX")
    parser.add_argument("observed", nargs="?", type=existing_file, help="netCDF with rmm1 (time)")
    files = parser.parse_args()
    if files.forecast and not files.observed:
        parser.error("give the observed file after the forecast")
    preds, target = mjo_ensemble(files.forecast, files.observed) if files.forecast else overconfident_ensemble()

    suite = stf.presets.ensemble(layout="BMT", per_channel=False, thresholds=1.0, fair=True)
    suite.update(preds, target)
    result = suite.result()
    print_by_lead("day", result, every=10)
    print_table("rank", {rank: {"share": share} for rank, share in enumerate(result.overall["rank_histogram"])})
    print("A spread_skill under 1, and a truth that often ranks first or last, both mean too little spread.")


if __name__ == "__main__":
    main()
