"""Score a persistence forecast of sea ice with all eleven scores. It also runs under `torchrun --nproc-per-node 2`."""

import os

import torch
import torch.distributed as dist
from records import ICE_FILE, following, ice_record, optional_path, persistence, print_by_lead

import stfmetrics as stf

LEADS, BATCH = 7, 3


def main() -> None:
    # A record this short would be over before compiling began by itself.
    os.environ.setdefault("STFMETRICS_COMPILE", "1")
    record = ice_record(optional_path(__doc__, ICE_FILE))
    if dist.is_torchelastic_launched():
        dist.init_process_group("gloo")
    rank, ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)

    suite = stf.presets.sea_ice(layout="BTHW", land_mask=record.land, cell_area=record.cell_area)
    for starts in torch.arange(len(record.concentration) - LEADS)[rank::ranks].split(BATCH):
        preds = persistence(record.concentration, starts, LEADS)
        # A cell that was not observed at the start has no forecast. Unmasked, it would count as a diverged model.
        suite.update(preds, following(record.concentration, starts, LEADS), mask=preds[:, :1].isfinite())
    result = suite.result()  # It syncs, so every rank calls it.

    if rank == 0:
        print_by_lead("day", result)
        print("accuracy is in %, sie_error and iiee in km2, diiee in km, and centroid_error in pixels.")
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
