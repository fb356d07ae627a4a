"""Our time for one update, the fastest peer's, and the ratio, measured in one run. A missed target is marked.

The tables "options" and "tiny" follow.
"""

from functools import partial

import torch

import stfmetrics as stf
from benchmarks import comparisons, fields
from benchmarks.timing import MODES, against, best_times, extra_bytes, in_mode, print_header, print_row, start


def beside_peers(device, chosen):
    print_header(
        "Work",
        "Shape",
        "Fastest peer",
        "Peer, ms",
        "Compiled, ms",
        "Eager, ms",
        "Compiled ratio (target)",
        "Eager ratio (target)",
        "Extra MB (limit)",
    )
    for row in comparisons.on_gpu() if device.type == "cuda" else comparisons.on_cpu():
        if not chosen(row.name):
            continue
        preds, target = (x.to(device) for x in row.data())
        ours = {mode: in_mode(mode, partial(row.metric().update, preds, target)) for mode in MODES}
        times = best_times(ours | {name: partial(peer, preds, target) for name, peer in row.peers.items()}, device)
        peer = min(row.peers, key=times.get)
        memory = max(extra_bytes(call, device) for call in ours.values())
        print_row(
            row.name,
            " x ".join(map(str, preds.shape)),
            peer,
            *(f"{1e3 * times[name]:.4g}" for name in (peer, *MODES)),
            *(against(times[peer] / times[mode], goal) for mode, goal in zip(MODES, row.targets, strict=True)),
            against(round(memory / 1e6), max(64, round((preds.nbytes + target.nbytes) / 1e6)), at_least=False),
        )


def cost_of_options(device):
    print_header("Sea-ice preset with", "Compiled, times as long (limit)", "Eager, times as long (limit)")
    preds, target = (x.to(device) for x in fields.ice(*comparisons.ARCTIC))
    samples = torch.arange(len(preds), device=device)
    for name, options, keywords, limit in [
        ("10 regions", {"regions": fields.sectors(10, *preds.shape[-2:])}, {}, 2),
        ("12 groups", {"groups": 12}, {"group": samples}, 1.2),
        ("1,000 replicates", {"bootstrap": 1000}, {"sample_id": samples}, 1.2),
    ]:
        calls = {
            "with": partial(comparisons.sea_ice(**options).update, preds, target, **keywords),
            "without": partial(comparisons.sea_ice().update, preds, target),
        }
        times = [
            best_times({key: in_mode(mode, call) for key, call in calls.items()}, device, rounds=15) for mode in MODES
        ]
        print_row(name, *(against(pair["with"] / pair["without"], limit, at_least=False) for pair in times))


def tiny_batches(device):
    print_header(
        "Tiny batch, 2 x 3 x 16 x 16", "Statistics", "Compiled, us for each (limit)", "Eager, us for each (limit)"
    )
    preds, target = (x.to(device) for x in fields.images(2, 3, 1, 16, 16))
    for name, metric in {
        "MSE": stf.MSE(),
        "CSI": stf.CSI(thresholds=0.5),
        "SSIM, with its range check": stf.SSIM(data_range=1.0),
        "Sea-ice preset": stf.presets.sea_ice(),
        "Video preset": stf.presets.video(),
    }.items():
        # The count of broken cells, which every metric keeps, is not counted as a statistic.
        count = len(metric.tallies) - 1
        times = best_times({mode: in_mode(mode, partial(metric.update, preds, target)) for mode in MODES}, device)
        print_row(name, count, *(against(round(1e6 * times[mode] / count), 150, at_least=False) for mode in MODES))


def main():
    arguments, chosen = start(__doc__)
    beside_peers(arguments.device, chosen)
    if chosen("options"):
        cost_of_options(arguments.device)
    if chosen("tiny"):
        tiny_batches(arguments.device)


if __name__ == "__main__":
    main()
