"""Whole runs: the interfaces, compile time with a cold and a warm cache, and growth with the cells and the samples."""

import logging
import os
import subprocess
import sys
import tempfile
import time
from functools import partial

import torch

import stfmetrics as stf
from benchmarks import comparisons, fields
from benchmarks.timing import against, best_times, extra_bytes, in_mode, print_header, print_row, start, warmed

MOVING_MNIST = (64, 10, 1, 64, 64)
VIDEO = stf.presets.video, partial(fields.images, *MOVING_MNIST)
SEA_ICE = stf.presets.sea_ice, partial(fields.arctic, *comparisons.ARCTIC)
RUNS = {
    "Video preset, 200 batches": (*VIDEO, 200),
    "Sea-ice preset, 200 batches": (*SEA_ICE, 200),
    "Sea-ice preset, 2,000 batches": (*SEA_ICE, 2000),
}


def one_run(name, device):
    """Print the seconds from building the suite to `compute()`, the longest update, and the typical late one."""
    build, data, batches = RUNS[name]
    preds, target = (x.to(device) for x in data())
    moments = [time.perf_counter()]
    suite = build()
    for _ in range(batches):
        suite.update(preds, target)
        moments.append(time.perf_counter())
    suite.compute()
    steps = torch.tensor(moments, dtype=torch.float64).diff()
    print(time.perf_counter() - moments[0], float(steps.max()), float(steps[-100:].mean()))


def in_new_process(name, device, mode, cache):
    code = f"from benchmarks.runs import one_run; one_run({name!r}, {str(device)!r})"
    variables = os.environ | {"STFMETRICS_COMPILE": mode, "STFMETRICS_CACHE": cache}
    done = subprocess.run([sys.executable, "-c", code], env=variables, capture_output=True, check=True)
    return [float(word) for word in done.stdout.split()]


def whole_runs(device):
    first_run = ["First run, s", "Over the better of those (limit)", "Its longest update, s (limit)"]
    print_header(
        "Whole run", "Eager, s", "Compiled at once, s", *first_run, "Second run, s", "Over the compiled pace (limit)"
    )
    for name, (*_, batches) in RUNS.items():
        with tempfile.TemporaryDirectory() as empty, tempfile.TemporaryDirectory() as filled:
            # Eager runs keep one pace, so a short one stands for a long one.
            measured = name if batches <= 200 else name.replace(f"{batches:,}", "200")
            eager = in_new_process(measured, device, "0", empty)[0] * batches / RUNS[measured][-1]
            at_once, _, pace = in_new_process(name, device, "1", filled)
            first, longest, _ = in_new_process(name, device, "", empty)
            second, _, own_pace = in_new_process(name, device, "", filled)
        print_row(
            name,
            *(f"{seconds:.1f}" for seconds in (eager, at_once, first)),
            against(first / min(eager, at_once), 1.3, at_least=False),
            against(longest, 1, at_least=False),
            f"{second:.2f}",
            against(second / (batches * min(pace, own_pace)), 1.25, at_least=False),
        )


def through_lightning(suite, preds, target, batches, way, **keywords):
    """A validation epoch, scored by the "callback", by the step "alone", or by a step that "logs" the same values."""
    import lightning

    from stfmetrics.lightning import ScoreCallback

    class Replay(lightning.LightningModule):
        def validation_step(self, batch):
            given = {"preds": preds, "target": target, **keywords}
            return given if way == "callback" else suite.update(**given)

        def on_validation_epoch_end(self):
            if way == "alone":
                suite.compute()
            if way == "logs":
                scores = [*suite.compute().values(), *suite.overall().values()]
                self.log_dict({str(n): x for n, x in enumerate(torch.cat([x.flatten() for x in scores]).tolist())})
            suite.reset()

    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    trainer = lightning.Trainer(
        accelerator=preds.device.type,
        devices=1,
        callbacks=[ScoreCallback(suite)] if way == "callback" else [],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    loader = torch.utils.data.DataLoader(range(batches * len(preds)), len(preds))
    return partial(trainer.validate, Replay(), loader, verbose=False)


def interfaces(device):
    print_header(
        "Time over that of the suite's `update`", "`forward`", "Callback", "Callback, over `update` and `log_dict`"
    )
    for name, build, data, batches in [
        ("Sea-ice preset, 90 batches", stf.presets.sea_ice, SEA_ICE[1](), 90),
        ("Video preset, 157 batches", stf.presets.video, VIDEO[1](), 157),
        ("Nowcast preset, 40 of 2 x 6 x 128 x 128", stf.presets.nowcast, fields.rain(2, 6, 1, 128, 128), 40),
    ]:
        batch = [x.to(device) for x in data]
        update = warmed(build, *batch)
        times = best_times({"update": update, "forward": in_mode(update.mode, partial(build(), *batch))}, device)
        epochs = {way: through_lightning(build(), *batch, batches, way) for way in ("alone", "logs", "callback")}
        epoch = best_times({way: in_mode(update.mode, call) for way, call in epochs.items()}, device, patience=4)
        callback = (f"{epoch['callback'] / epoch[way]:.2f}" for way in ("alone", "logs"))
        print_row(name, f"{times['forward'] / times['update']:.2f}", *callback)


def growth(device):
    print_header(
        "At ten times the size", "Time, 10x samples", "Time, 10x grid", "Extra MB", "State kB, 1 and 10 updates"
    )
    for name, build, make, (samples, leads, _, height, width) in [
        ("Sea-ice preset", stf.presets.sea_ice, fields.arctic, comparisons.ARCTIC),
        ("Nowcast preset", stf.presets.nowcast, fields.rain, comparisons.RADAR),
        ("RainNet preset", stf.presets.rainnet, fields.rain, comparisons.RAINNET),
    ]:
        shapes = [(samples, leads, 1, height, width), (10 * samples, leads, 1, height, width)]
        shapes.append((samples, leads, 1, round(height * 10**0.5), round(width * 10**0.5)))
        batches = [[x.to(device) for x in make(*shape)] for shape in shapes]
        calls = [warmed(build, *batch) for batch in batches]
        usual, *larger = best_times(dict(enumerate(calls)), device).values()
        memory = ", ".join(f"{extra_bytes(call, device) / 1e6:.0f}" for call in calls)
        suite, states = build(), []
        for _ in range(10):
            in_mode(calls[0].mode, partial(suite.update, *batches[0]))()
            states.append(sum(tally.sums.nbytes for tally in suite.tallies.values()) / 1e3)
        print_row(name, *(f"{x / usual:.1f}" for x in larger), memory, f"{states[0]:.0f}, {states[-1]:.0f}")


def main():
    arguments, chosen = start(__doc__)
    for table in (interfaces, whole_runs, growth):
        if chosen(table.__name__):
            table(arguments.device)


if __name__ == "__main__":
    main()
