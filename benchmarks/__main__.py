"""One update on default settings with a warm cache, beside its rivals in the same run. A missed target is marked.

The table "options" follows.
"""

from functools import partial

import torch

import stfmetrics as stf
from benchmarks import comparisons, fields
from benchmarks.timing import against, best_times, extra_bytes, in_mode, print_header, print_row, start, warmed


def installed(rivals, *batch):
    calls = {}
    for name, rival in rivals.items():
        try:
            rival(*batch)
        except ImportError:
            continue
        calls[name] = partial(rival, *batch)
    return calls


def beside_rivals(rows, device):
    columns = ["Default, ms", "Fastest rival", "Times its speed (target)", "Established package", "Times its speed"]
    print_header("Work", "Shape", *columns, "Eager, ms", "Extra MB")
    for row in rows:
        batch = [x.to(device) for x in row.data()]
        ours = {"default": warmed(row.metric, *batch), "eager": in_mode("eager", partial(row.metric().update, *batch))}
        quick, established = installed(row.quick, *batch), installed(row.established, *batch)
        times = best_times(ours | quick | established, device)
        fastest, usual = (min(names, key=times.get, default=None) for names in (quick | established, established))
        print_row(
            row.name,
            " x ".join(map(str, batch[0].shape)),
            f"{1e3 * times['default']:.3g}",
            *((fastest, against(times[fastest] / times["default"], row.target)) if fastest else ("", "")),
            *((usual, f"{times[usual] / times['default']:.3g}") if usual else ("", "")),
            f"{1e3 * times['eager']:.3g}",
            round(max(extra_bytes(call, device) for call in ours.values()) / 1e6),
        )


def cost_of_options(device):
    print_header("Sea-ice preset with", "Times as long (limit)")
    preds, target = (x.to(device) for x in fields.arctic(*comparisons.ARCTIC))
    samples = torch.arange(len(preds), device=device)
    for name, options, keywords, limit in [
        ("10 regions", {"regions": fields.sectors(10, *preds.shape[-2:])}, {}, 2),
        ("12 groups", {"groups": 12}, {"group": samples}, 1.2),
        ("1,000 replicates", {"bootstrap": 1000}, {"sample_id": samples}, 1.2),
    ]:
        calls = {
            "with": warmed(partial(stf.presets.sea_ice, **options), preds, target, **keywords),
            "without": warmed(stf.presets.sea_ice, preds, target),
        }
        times = best_times(calls, device, rounds=15)
        print_row(name, against(times["with"] / times["without"], limit, at_least=False))


def main():
    arguments, chosen = start(__doc__, nsidc={"help": "an NSIDC-0081 file with `ice_conc`, for the sea-ice rows"})
    on_gpu = arguments.device.type == "cuda"
    arctic = arguments.nsidc and partial(fields.nsidc_persistence, arguments.nsidc, *comparisons.ARCTIC[:2])
    rows = comparisons.on_gpu() if on_gpu else comparisons.on_cpu(arctic)
    beside_rivals([row for row in rows if chosen(row.name)], arguments.device)
    if chosen("options") and not on_gpu:
        cost_of_options(arguments.device)


if __name__ == "__main__":
    main()
