"""Every metric and preset on inputs that nothing was tuned to, as a multiple of the time to read the inputs once.

Compiled scores are also checked against eager ones.
"""

import math
from functools import partial

import torch

import stfmetrics as stf
from benchmarks import fields
from benchmarks.timing import best_times, in_mode, print_header, print_row, start
from tests.catalogue import CASES, Case, assert_same

MEMBERS = 8
MEDIUM = (4, 6, 1, 255, 257)
# By name: the shape of the target, and what is done to both fields.
INPUTS = {
    "256 x 32 x 32": ((256, 3, 1, 32, 32), None),
    "721 x 1440": ((1, 3, 1, 721, 1440), None),
    "93 leads": ((1, 93, 1, 97, 131), None),
    "1 lead": ((1, 1, 1, 301, 303), None),
    "float32": (MEDIUM, None),
    "time last": (MEDIUM, lambda x: x.movedim(-4, -1).contiguous().movedim(-1, -4)),
    "uint8": (MEDIUM, lambda x: (x > 0.5).byte()),
    "bfloat16": (MEDIUM, torch.Tensor.bfloat16),
    "float64": (MEDIUM, torch.Tensor.double),
    "land, gaps": (MEDIUM, None),
}


class PresetCase(Case):
    def __str__(self):
        return f"presets.{self.cls.__name__}"

    @property
    def is_ensemble(self):
        return self.cls is stf.presets.ensemble

    @property
    def keywords(self):
        by_preset = {"sevir": {"data_range"}, "enso": {"lat"}, "ensemble": {"thresholds"}}
        return by_preset.get(self.cls.__name__, set())


def distinct_cases():
    """One metric for each set of statistics, since the others do the same work, and then the presets."""
    by_statistics = {}
    for case in CASES:
        by_statistics.setdefault(tuple(case.build().statistic_set.keys), case)
    return [*by_statistics.values(), *(PresetCase(getattr(stf.presets, name)) for name in stf.presets.__all__)]


def prepared(case, name, device):
    """The metric, and its two fields."""
    shape, convert = INPUTS[name]
    preds, target = fields.images(*shape, members=MEMBERS if case.is_ensemble else None)
    options = {}
    if "lat" in case.keywords:
        options |= {"lat": torch.linspace(-60, 60, shape[-2]), "lon": torch.linspace(0, 359, shape[-1])}
    if "gaps" in name:
        options["land_mask"] = case.masking(fields.land(*shape[-2:]))
        target = target.masked_fill(fields.smooth(*shape, seed=3) > 0.85, math.nan)
    return case.build(**options), *((convert(x) if convert else x).to(device) for x in (preds, target))


def cost(case, name, mode, device):
    metric, preds, target = prepared(case, name, device)
    # As float32, so that the columns compare.
    dense = [torch.ones(x.shape, device=device) for x in (preds, target)]
    calls = {"ours": in_mode(mode, partial(metric.update, preds, target)), "read": lambda: [x.sum() for x in dense]}
    try:
        times = best_times(calls, device, rounds=3, seconds=0.01)
    except ValueError:
        return "refused"
    if mode == "compiled":
        eager = prepared(case, name, device)[0]
        expected, actual = (
            in_mode(way, partial(one, preds, target))() for way, one in (("eager", eager), (mode, metric))
        )
        for key in expected if isinstance(expected, dict) else [...]:
            assert_same(actual[key], expected[key])
    return f"{times['ours'] / times['read']:.0f}"


def main():
    arguments, chosen = start(
        __doc__,
        mode={"choices": ["eager", "compiled"], "default": "eager"},
        inputs={"nargs": "+", "choices": list(INPUTS), "default": list(INPUTS)},
    )
    print_header(arguments.mode.capitalize(), *arguments.inputs)
    for case in distinct_cases():
        if chosen(str(case)):
            print_row(case, *(cost(case, name, arguments.mode, arguments.device) for name in arguments.inputs))


if __name__ == "__main__":
    main()
