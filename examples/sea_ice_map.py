"""Where and when a persistence forecast of sea ice is wrong: a map, and a heat map of months by leads.

It writes sea_ice_map.png, and needs the `cli` extra.
"""

import calendar

import numpy as np
import torch
from matplotlib.figure import Figure
from records import ICE_FILE, following, ice_record, optional_path, persistence, print_table

import stfmetrics as stf

LEADS, BATCH = 7, 6
MONTHS, PICTURE = list(calendar.month_abbr)[1:], "sea_ice_map.png"


def dates_and_places(path, days: int) -> tuple[np.ndarray, dict]:
    """The record's dates, and the positions of its rows and columns, which turn the map the right way up."""
    if path is None:
        return np.datetime64("2017-06-01") + np.arange(days), {}
    import xarray

    with xarray.open_dataset(path) as file:
        return file["time"].values, {name: file[name].load() for name in ("y", "x") if name in file.coords}


def main() -> None:
    record = ice_record(path := optional_path(__doc__, ICE_FILE))
    dates, places = dates_and_places(path, len(record.concentration))
    month_of_day = torch.from_numpy(dates.astype("datetime64[M]").astype(int) % 12)

    common = {"layout": "BTHW", "land_mask": record.land, "leads": LEADS}
    where = stf.MAE(per_cell=True, **common)
    when = stf.MAE(groups=MONTHS, weights=record.cell_area, **common)
    for starts in torch.arange(len(dates) - LEADS).split(BATCH):
        preds, target = (frames(record.concentration, starts, LEADS) for frames in (persistence, following))
        # A cell that was not observed at the start has no forecast.
        seen = preds[:, :1].isfinite()
        where.update(preds, target, mask=seen)
        when.update(preds, target, mask=seen, group=following(month_of_day, starts, LEADS))

    figure = Figure(figsize=(11, 5), layout="constrained")
    left, right = figure.subplots(1, 2)
    stf.plot(where.result().with_coords(**places), ax=left, lead=LEADS, lead_unit="days")
    stf.plot(when.result(), ax=right, lead_unit="days")
    figure.savefig(PICTURE, dpi=150)

    columns = {name: x for name, x in zip(MONTHS, when.compute().T, strict=True) if x.isfinite().all()}
    columns["worst_cell"] = where.compute().nan_to_num().amax((1, 2))
    print_table("day", {lead + 1: {name: x[lead] for name, x in columns.items()} for lead in range(LEADS)})
    print(f"These are mean absolute errors of concentration. The map and the heat map are in {PICTURE}.")


if __name__ == "__main__":
    main()
