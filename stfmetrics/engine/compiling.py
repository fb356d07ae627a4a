"""When a function is compiled, and whether the result is trusted. Any fault here means eager, and never an error."""

import logging
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from functools import cache
from typing import Protocol

import torch
from torch import Tensor

from stfmetrics.engine import builder
from stfmetrics.engine.batch import Batch
from stfmetrics.engine.builder import Compiled, Job
from stfmetrics.engine.cache import build, load_cached, package_path, uses_every_core

logger = logging.getLogger("stfmetrics")

# Seconds of eager work, counted and never timed. A costly build is waited for, or takes a core from the scoring.
_WORK_BEFORE_BUILD, _WORK_BEFORE_COSTLY_BUILD = 1.0, 10.0
_TOLERANCE = 1e-4

_one_at_a_time = threading.Lock()


def compile_mode() -> str:
    """One of "0" for never, "1" for at once, "counted" for a fixed point in the run, and "" for when it is ready."""
    mode = os.environ.get("STFMETRICS_COMPILE", "")
    if mode not in ("", "0", "1"):
        raise ValueError(f"STFMETRICS_COMPILE is {mode!r}. Set it to 1 (at once) or 0 (never), or leave it unset.")
    return mode or ("counted" if torch.are_deterministic_algorithms_enabled() else "")


class Compilable(Protocol):
    name: str

    def seconds(self, batch: Batch) -> float:
        """About how long this batch takes eagerly."""

    def job(self, batch: Batch) -> Job:
        """What to compile, traced on this batch."""

    def trials(self, batch: Batch, compiled: Compiled) -> Iterator[tuple[Sequence[Tensor], Sequence[Tensor]]]:
        """What compiled and eager code give on generated batches like this one."""


class Compilation:
    """One function's way from eager to compiled."""

    def __init__(self, mode: str, batch: Batch) -> None:
        #: Only ever code that has passed its trials.
        self.function: Compiled | None = None
        self._packaged = batch.on_cpu
        self._waits = mode != "" or not self._packaged
        is_costly = self._waits or uses_every_core()
        self._due = 0.0 if mode == "1" else _WORK_BEFORE_COSTLY_BUILD if is_costly else _WORK_BEFORE_BUILD
        self._settled = mode == "0" or batch.device.type == "meta"
        self._job: Job | None = None
        self._building: Future[None] | None = None
        self._lock = threading.Lock()

    @property
    def is_building(self) -> bool:
        return self._building is not None and not self._building.done()

    def advance(self, subject: Compilable, batch: Batch) -> None:
        """Take any step that is due before this batch."""
        if self._settled or not self._lock.acquire(blocking=False):
            return
        try:
            if function := self._obtain(subject, batch):
                for found, expected in subject.trials(batch, function):
                    _require_agreement(found, expected)
                self.function, self._settled = function, True
            self._due -= subject.seconds(batch)
        except Exception as error:
            self.give_up(subject, error)
        finally:
            self._lock.release()

    def give_up(self, subject: Compilable, error: Exception) -> None:
        self.function, self._settled = None, True
        cause = " ".join(str(error).strip().splitlines()[:2]) or type(error).__name__
        # What is wrong with the machine is wrong for every score.
        whole_machine = isinstance(error, OSError) and not isinstance(error, ChildProcessError)
        _log_once(f"stfmetrics stays eager{'' if whole_machine else f' for {subject.name}'}: {cause}")

    def _obtain(self, subject: Compilable, batch: Batch) -> Compiled | None:
        if self._waits and self._due > 0:
            return None
        if not self._packaged:
            with _one_at_a_time:
                return builder.compile_here(subject.job(batch))
        if self._job is None:
            self._job = subject.job(batch)
            self._path = package_path(self._job)
            if cached := load_cached(self._path):
                return cached
        if self._waits:
            build(self._job, self._path)
        elif self._building is None:
            if self._due <= 0:
                # Threads that wait for each other all stall when one has to share its core, so they come first.
                self._building = _in_background(build, self._job, self._path, 10 if self._job["threads"] > 1 else 0)
            return None
        elif not self._building.done():
            return None
        else:
            self._building.result()
        if loaded := load_cached(self._path):
            return loaded
        raise ChildProcessError("its package is missing or damaged")


def _in_background(function: Callable[..., None], *arguments: object) -> Future[None]:
    """On a thread that, unlike an executor's, does not keep the process from ending."""
    future: Future[None] = Future()

    def run() -> None:
        try:
            function(*arguments)
            future.set_result(None)
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="stfmetrics build", daemon=True).start()
    return future


def _require_agreement(found: Sequence[Tensor], expected: Sequence[Tensor]) -> None:
    for ours, right in zip(found, expected, strict=True):
        # A signed sum may be near 0, so each is measured against the largest of its kind.
        scale = right.nan_to_num(0.0, 0.0, 0.0).abs().flatten(0, -2).amax(0).clamp(min=1e-2)
        if ours.shape != right.shape or not torch.allclose(ours / scale, right / scale, 0, _TOLERANCE, equal_nan=True):
            raise ArithmeticError("its compiled code disagrees with the eager function on generated input")


@cache
def _log_once(message: str) -> None:
    logger.warning(message)
