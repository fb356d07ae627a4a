"""Times and peak memory."""

import argparse
import ctypes
import os
import platform
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from unittest import mock

import torch

MODES = {"default": "", "compiled": "1", "eager": "0"}


@dataclass
class in_mode:
    """A call under a setting of STFMETRICS_COMPILE, which `best_times` makes before it starts the clock."""

    mode: str
    call: Callable

    def __call__(self):
        with mock.patch.dict(os.environ, STFMETRICS_COMPILE=MODES[self.mode]):
            return self.call()


def warmed(build, *batch, **keywords):
    """An update on default settings, after an earlier run has filled the cache. A GPU has no cache to fill."""
    earlier = in_mode("compiled", partial(build().update, *batch, **keywords))
    earlier()
    return earlier if batch[0].is_cuda else in_mode("default", partial(build().update, *batch, **keywords))


def keep_freed_memory():
    """Stop glibc from handing large blocks back, which costs the peers up to five times their best time."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
        ctypes.CDLL(None).mallopt(mmap_max, 0)


def _seconds(call, repeats, device):
    if isinstance(call, in_mode):
        return in_mode(call.mode, partial(_seconds, call.call, repeats, device))()
    wait = torch.cuda.synchronize if device.type == "cuda" else lambda: None
    wait()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    wait()
    return (time.perf_counter() - start) / repeats


def best_times(calls, device, rounds=7, seconds=0.04, patience=1.0):
    """The best time of each call in seconds, after a warm-up. The calls take turns, so all see the same machine."""
    for call in calls.values():
        call()
    best = {name: _seconds(call, 1, device) for name, call in calls.items()}
    for turn in range(rounds):
        for name, call in calls.items():
            if best[name] * turn < patience:
                best[name] = min(best[name], _seconds(call, max(int(seconds / best[name]), 1), device))
    return best


def extra_bytes(call, device):
    """The most memory that torch held during a call, beyond what it held before."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        call()
        return torch.cuda.max_memory_allocated(device) - before
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        call()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    held = peak = 0
    for event in sorted(events, key=lambda event: event.start_ns()):
        held += event.nbytes()
        peak = max(peak, held)
    return peak


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells):
    print()
    print_row(*cells)
    print("|" + "---|" * len(cells))


def describe(device):
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{torch.get_num_threads()} CPU threads"
    return f"{name}, torch {torch.__version__}"


def against(value, target, at_least=True):
    missed = target is not None and (value < target if at_least else value > target)
    return f"{value:.3g}" + ("" if target is None else f" ({'MISSED ' * missed}{target:g})")


def start(description, **options):
    """Parse the command line and say what runs. It gives the arguments, and a test of whether a name was chosen."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("only", nargs="*", help="run only the rows or tables whose name has one of these words")
    for name, settings in options.items():
        parser.add_argument(f"--{name}", **settings)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    keep_freed_memory()
    print(describe(arguments.device))
    return arguments, lambda name: not arguments.only or any(word.lower() in name.lower() for word in arguments.only)
