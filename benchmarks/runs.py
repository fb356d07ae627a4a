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
from benchmarks.timing import MODES, against, best_times, extra_bytes, in_mode, print_header, print_row, start

MOVING_MNIST = (64, 10, 1, 64, 64)
RUNS = {
    "Video preset, 10 batches": (stf.presets.video, partial(fields.images, *MOVING_MNIST), 10),
    "Video preset, Moving MNIST's 10,000 samples": (stf.presets.video, partial(fields.images, *MOVING_MNIST), 157),
    # Near the worst length: it ends soon after the default has compiled.
    "Sea-ice preset, 200 batches": (comparisons.sea_ice, partial(fields.ice, *comparisons.ARCTIC), 200),
}


def one_run(name, device):
    build, data, batches = RUNS[name]
    preds, target = (x.to(device) for x in data())
    began = time.perf_counter()
    suite = build()
    for _ in range(batches):
        suite.update(preds, target)
    suite.compute()
    print(time.perf_counter() - began)


def in_new_process(name, device, mode, cache):
    code = f"from benchmarks.runs import one_run; one_run({name!r}, {str(device)!r})"
    variables = os.environ | {"STFMETRICS_COMPILE": mode, "TORCHINDUCTOR_CACHE_DIR": cache, "TMPDIR": cache}
    return float(subprocess.run([sys.executable, "-c", code], env=variables, capture_output=True, check=True).stdout)


def whole_runs(device):
    print_header("Whole run", "Cache", "Default, s", "Eager, s", "Compiled, s", "Default over the better (limit)")
    for name in RUNS:
        with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
            eager = in_new_process(name, device, "0", first)
            for cache in ("cold", "warm"):
                default, compiled = in_new_process(name, device, "", first), in_new_process(name, device, "1", second)
                seconds = (f"{value:.2f}" for value in (default, eager, compiled))
                print_row(name, cache, *seconds, against(default / min(eager, compiled), 2, at_least=False))


def through_lightning(suite, preds, target, batches, way):
    """A validation epoch, scored by the "callback", by the step "alone", or by a step that "logs" the same values."""
    import lightning

    from stfmetrics.lightning import ScoreCallback

    class Replay(lightning.LightningModule):
        def validation_step(self, batch):
            return {"preds": preds, "target": target} if way == "callback" else suite.update(preds, target)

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
        "Interface, over `update`",
        "Mode",
        "`forward`",
        "Members one by one",
        "Callback (limit)",
        "Callback, over `update` and `log_dict`",
    )
    for name, build, data, batches in [
        ("Sea-ice preset, 90 batches", comparisons.sea_ice, fields.ice(*comparisons.ARCTIC), 90),
        ("Video preset, 157 batches", stf.presets.video, fields.images(*MOVING_MNIST), 157),
        ("Nowcast preset, 40 of 2 x 6 x 128 x 128", stf.presets.nowcast, fields.rain(2, 6, 1, 128, 128), 40),
    ]:
        batch = [x.to(device) for x in data]
        members = [member.clone() for member in build().members.values()]
        calls = {
            "update": partial(build().update, *batch),
            "forward": partial(build(), *batch),
            "members": lambda members=members, batch=batch: [member.update(*batch) for member in members],
        }
        epochs = {way: through_lightning(build(), *batch, batches, way) for way in ("alone", "logs", "callback")}
        for mode in MODES:
            times = best_times({key: in_mode(mode, call) for key, call in calls.items()}, device)
            epoch = best_times({key: in_mode(mode, call) for key, call in epochs.items()}, device, patience=8)
            shares = (f"{times[key] / times['update']:.2f}" for key in ("forward", "members"))
            callback = (against(epoch["callback"] / epoch[way], 1.05, at_least=False) for way in ("alone", "logs"))
            print_row(name, mode, *shares, *callback)


def growth(device):
    print_header(
        "At ten times the size", "Mode", "Time, 10x samples", "Time, 10x grid", "Extra MB", "State kB, 1 and 10 updates"
    )
    for name, build, make, (samples, leads, _, height, width) in [
        ("Sea-ice preset", stf.presets.sea_ice, fields.ice, (2, 7, 1, 432, 432)),
        ("Nowcast preset", stf.presets.nowcast, fields.rain, (1, 12, 1, 384, 384)),
        ("RainNet preset", stf.presets.rainnet, fields.rain, (1, 6, 1, 624, 999)),
    ]:
        shapes = [(samples, leads, 1, height, width), (10 * samples, leads, 1, height, width)]
        shapes.append((samples, leads, 1, round(height * 10**0.5), round(width * 10**0.5)))
        batches = [[x.to(device) for x in make(*shape)] for shape in shapes]
        for mode in MODES:
            calls = [in_mode(mode, partial(build().update, *batch)) for batch in batches]
            usual, *larger = best_times(dict(enumerate(calls)), device).values()
            memory = ", ".join(f"{extra_bytes(call, device) / 1e6:.0f}" for call in calls)
            suite, states = build(), []
            for _ in range(10):
                in_mode(mode, partial(suite.update, *batches[0]))()
                states.append(sum(tally.sums.nbytes for tally in suite.tallies.values()) / 1e3)
            print_row(name, mode, *(f"{x / usual:.1f}" for x in larger), memory, f"{states[0]:.0f}, {states[-1]:.0f}")


def main():
    arguments, chosen = start(__doc__)
    for table in (interfaces, whole_runs, growth):
        if chosen(table.__name__):
            table(arguments.device)


if __name__ == "__main__":
    main()
