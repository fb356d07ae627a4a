"""Every metric and preset on inputs that nothing was tuned to: by input, by option, and by the way it is called.

Look for a figure that stands out from its row or its column. Compiled scores are also checked against eager ones.
"""

import math
import time
from functools import partial

import torch

import stfmetrics as stf
from benchmarks import fields
from benchmarks.timing import best_times, in_mode, print_header, print_row, start
from tests.catalogue import CASES, VARIANTS, Case, assert_same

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
SIZES = {"small": (5, 6, 1, 37, 45), "large": (4, 6, 1, 211, 300)}


class PresetCase(Case):
    def __str__(self):
        return f"presets.{self.cls.__name__}"

    @property
    def layout(self):
        return "BMTCHW" if self.cls is stf.presets.ensemble else "BTCHW"

    @property
    def keywords(self):
        by_preset = {"sevir": {"data_range"}, "enso": {"lat"}, "weather": {"lat"}, "ensemble": {"thresholds"}}
        return by_preset.get(self.cls.__name__, set())


PRESETS = [PresetCase(getattr(stf.presets, name)) for name in stf.presets.__all__]


def distinct_cases():
    """One metric for each set of statistics, since the others do the same work, and then the presets."""
    by_statistics = {}
    for case in CASES + VARIANTS:
        by_statistics.setdefault(tuple(case.build().statistic_set.keys), case)
    return [*by_statistics.values(), *PRESETS]


def grid_options(case, height, width):
    if "lat" not in case.keywords:
        return {}
    return {"lat": torch.linspace(-60, 60, height), "lon": torch.arange(width) * 360 / width}


def prepared(case, shape, device, **options):
    """What builds the metric, and its two fields."""
    shape = (*shape[:2], max(shape[2], case.channels), *shape[3:])
    has_members = "M" in options.get("layout", case.layout)
    batch = [x.to(device) for x in fields.images(*shape, members=MEMBERS if has_members else None)]
    return partial(case.build, **grid_options(case, *shape[-2:]) | options), *batch


def quick_times(calls, mode, device):
    return best_times({name: in_mode(mode, call) for name, call in calls.items()}, device, 2, 0.003, 0.1)


def unless_refused(measure, *arguments):
    try:
        return measure(*arguments)
    except ValueError:
        return "-"


def cost_on_input(case, name, mode, device):
    shape, convert = INPUTS[name]
    land = {"land_mask": case.masking(fields.land(*shape[-2:]))} if "gaps" in name else {}
    build, *batch = prepared(case, shape, device, **land)
    preds, target = (convert(x) if convert else x for x in batch)
    if land:
        target = target.masked_fill(fields.smooth(*target.shape, seed=3).to(device) > 0.85, math.nan)
    # As float32, so that the columns compare.
    calls = {"ours": partial(build().update, preds, target), "read": lambda: [x.sum() for x in batch]}
    times = quick_times(calls, mode, device)
    if mode == "compiled":
        expected, actual = (in_mode(way, partial(build(), preds, target))() for way in ("eager", mode))
        for key in expected if isinstance(expected, dict) else [...]:
            assert_same(actual[key], expected[key])
    return f"{times['ours'] / times['read']:.0f}"


def inputs(cases, arguments):
    print_header("Times a read of the inputs", *arguments.inputs)
    for case in cases:
        costs = (unless_refused(cost_on_input, case, x, arguments.mode, arguments.device) for x in arguments.inputs)
        print_row(case, *costs)


def every_option(shape):
    """By name: the options of the constructor, and the keywords of `update`."""
    samples, *_, height, width = shape
    levels = 0.3 + 0.3 * fields.smooth(2, height, width, seed=4)
    return {
        "per_cell": ({"per_cell": True}, {}),
        "select": ({"select": 1}, {}),
        "average": ({"average": "frames"}, {}),
        "regions": ({"regions": fields.sectors(7, height, width)}, {}),
        "groups": ({"groups": 12}, {"group": torch.arange(samples) % 12}),
        "bootstrap": ({"bootstrap": 500}, {"sample_id": torch.arange(samples)}),
        "denormalize": ({"denormalize": (0.1, 0.8)}, {}),
        "threshold maps": ({"thresholds": {"low": levels[0], "high": levels[1]}}, {}),
        "each member": ({"layout": "BMTCHW", "members": "each"}, {}),
        "points": ({}, {}),
    }


def with_option(case, shape, name, device):
    """What builds the metric, its two fields, and the keywords that go with them."""
    options, keywords = every_option(shape).get(name, ({}, {}))
    if "thresholds" in options and "thresholds" not in case.keywords and case.cls is not stf.presets.nowcast:
        raise ValueError("It has no thresholds.")
    if name == "points":
        options = {"layout": case.layout.replace("HW", "P")}
    # One channel of three is selected, so that as much is scored.
    build, *batch = prepared(case, (*shape[:2], 3, *shape[3:]) if name == "select" else shape, device, **options)
    return build, [x.flatten(-2) if name == "points" else x for x in batch], keywords


def cost_of_option(case, shape, name, mode, device):
    build, batch, keywords = with_option(case, shape, name, device)
    return quick_times({name: partial(build().update, *batch, **keywords)}, mode, device)[name]


def options(cases, arguments):
    for size in arguments.sizes:
        shape, names = SIZES[size], list(every_option(SIZES[size]))
        print_header(f"Times a plain update, {size}", "Plain, ms", *names)
        for case in cases:
            plain, *costs = (
                unless_refused(cost_of_option, case, shape, name, arguments.mode, arguments.device)
                for name in ("plain", *names)
            )
            if plain != "-":
                print_row(case, f"{1e3 * plain:.3g}", *(x if x == "-" else f"{x / plain:.1f}" for x in costs))


def with_gradient(metric, preds, target, **keywords):
    if isinstance(metric, stf.Suite):
        raise ValueError("Only its members have losses.")
    softness = 0.05 if metric.loss_needs_softness else None
    metric.loss(preds.detach().requires_grad_(), target, softness=softness, **keywords).backward()


def cost_of_calls(case, shape, option, mode, device):
    build, batch, keywords = with_option(case, shape, option, device)
    metric, suite = build(), stf.Suite({"one": build()})
    began = time.perf_counter()
    in_mode(mode, partial(metric.update, *batch, **keywords))()
    first = time.perf_counter() - began
    calls = {"update": metric.update, "forward": build(), "suite": suite.update}
    calls = {name: partial(call, *batch, **keywords) for name, call in calls.items()}
    times = quick_times(calls | {"build": build, "compute": metric.compute, "result": metric.result}, mode, device)
    loss = unless_refused(quick_times, {"loss": partial(with_gradient, build(), *batch, **keywords)}, mode, device)
    return [
        *(f"{1e3 * x:.3g}" for x in (times["build"], first, times["update"], times["compute"], times["result"])),
        *(f"{times[name] / times['update']:.1f}" for name in ("forward", "suite")),
        loss if loss == "-" else f"{loss['loss'] / times['update']:.1f}",
    ]


def interfaces(cases, arguments):
    in_ms = [f"{name}, ms" for name in ("Building", "First update", "`update`", "`compute`", "`result`")]
    for size in arguments.sizes:
        for option in arguments.options:
            print_header(f"{option}, {size}", *in_ms, "`forward`, times `update`", "In a suite", "`loss` and backward")
            for case in cases:
                row = unless_refused(cost_of_calls, case, SIZES[size], option, arguments.mode, arguments.device)
                if row != "-":
                    print_row(case, *row)


def main():
    tables = {table.__name__: table for table in (inputs, options, interfaces)}
    arguments, chosen = start(
        __doc__,
        mode={"choices": ["eager", "compiled"], "default": "eager"},
        tables={"nargs": "+", "choices": list(tables), "default": list(tables)},
        inputs={"nargs": "+", "choices": list(INPUTS), "default": list(INPUTS)},
        sizes={"nargs": "+", "choices": list(SIZES), "default": list(SIZES)},
        options={"nargs": "+", "choices": ["plain", *every_option(SIZES["small"])], "default": ["plain", "per_cell"]},
    )
    cases = [case for case in distinct_cases() if chosen(str(case))]
    for name in arguments.tables:
        tables[name](cases, arguments)


if __name__ == "__main__":
    main()
