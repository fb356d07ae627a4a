"""The folder of compiled packages, and the process that fills it. It holds native code, so it is the user's own."""

import atexit
import hashlib
import json
import os
import platform
import shutil
import signal
import subprocess
import sys
import threading
import time
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import torch

from stfmetrics.engine import builder
from stfmetrics.engine.builder import Job

_MOST_BYTES = 512 * 2**20
_MOST_BUILD_SECONDS = 900
_KEY = "[0-9a-f]" * 40

_one_build = threading.Lock()
# Each running build's process and scratch folder, by the process that started it.
_running: dict[int, tuple[subprocess.Popen[bytes], Path]] = {}


def cache_folder() -> Path:
    from platformdirs import user_cache_path

    if os.name != "posix":
        raise OSError("compiling for the CPU needs Linux or macOS")
    folder = Path(os.environ.get("STFMETRICS_CACHE") or user_cache_path("stfmetrics")).expanduser().resolve()
    folder.mkdir(0o700, parents=True, exist_ok=True)
    _require_private(folder)
    return folder


def _require_private(path: Path) -> None:
    status = path.stat()
    if status.st_uid != os.getuid() or status.st_mode & 0o022:
        raise PermissionError(f"others can write to {path}. Set STFMETRICS_CACHE to a folder that is yours alone")


@cache
def _toolchain() -> list[str]:
    """All that decides the code apart from the job. It is compiled for this very processor."""
    facts = [platform.system(), platform.machine(), torch.backends.cpu.get_cpu_capability(), *platform.libc_ver()]
    with suppress(OSError), open("/proc/cpuinfo") as lines:
        first = lines.read(8192).partition("\n\n")[0].splitlines()
        facts += [line for line in first if line.startswith(("model name", "flags", "Features", "CPU part"))]
    return [*facts, torch.__version__, str(torch.version.git_version), Path(builder.__file__).read_text()]


def package_path(job: Job) -> Path:
    key = hashlib.sha256(json.dumps([job, _toolchain()]).encode()).hexdigest()[:40]
    return cache_folder() / f"{key}.pt2"


def load_cached(path: Path) -> builder.Compiled | None:
    """None if the package is absent or damaged. A damaged one is removed, so that it is built again."""
    if not path.exists():
        return None
    _require_private(path)
    with suppress(OSError):
        path.touch()
    # The loader checks nothing, and would crash.
    with suppress(zipfile.BadZipFile, zlib.error, EOFError), zipfile.ZipFile(path) as package:
        if package.testzip() is None:
            return builder.load_package(path)
    path.unlink(missing_ok=True)
    return None


def build(job: Job, path: Path, niceness: int = 0) -> None:
    """Make the package, or wait for the process that is making it."""
    from filelock import FileLock

    compiler = os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")
    if shutil.which(compiler) is None:
        raise FileNotFoundError(f"there is no C++ compiler ({compiler})")
    scratch = path.with_suffix(".build")
    with _one_build, FileLock(path.with_suffix(".lock"), _MOST_BUILD_SECONDS, mode=0o600):
        if path.exists():
            return
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(0o700)
        try:
            _run_builder(job, scratch, niceness)
            (scratch / "package.pt2").chmod(0o600)
            (scratch / "package.pt2").replace(path)
        finally:
            _stop_builder()
            shutil.rmtree(scratch, ignore_errors=True)
    _prune(path.parent)


def _run_builder(job: Job, scratch: Path, niceness: int) -> None:
    (scratch / "job.json").write_text(json.dumps(job))
    variables = os.environ | dict.fromkeys(["TORCHINDUCTOR_CACHE_DIR", "TMPDIR"], str(scratch))
    variables["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    command = [sys.executable, "-P", builder.__file__, str(scratch), str(os.getpid())]
    with (scratch / "log").open("wb") as log:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=variables, cwd=scratch, process_group=0
        )
    _running[os.getpid()] = process, scratch
    with suppress(OSError):
        os.setpriority(os.PRIO_PGRP, process.pid, os.nice(0) + niceness)
    if status := process.wait(_MOST_BUILD_SECONDS):
        errors = [line for line in (scratch / "log").read_text(errors="replace").splitlines() if "Error: " in line]
        raise ChildProcessError(errors[-1] if errors else f"the compiling process ended with status {status}")


@contextmanager
def sparing_a_core() -> Iterator[None]:
    """Work on one thread fewer, if this process has a build running and would leave it no core."""
    threads = torch.get_num_threads()
    if os.getpid() not in _running or not uses_every_core():
        yield
        return
    torch.set_num_threads(threads - 1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def uses_every_core() -> bool:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return torch.get_num_threads() >= max(cores, 2)


@atexit.register
def _stop_builder() -> None:
    """End this process's build, with the compilers that it started. A forked child leaves its parent's alone."""
    if running := _running.pop(os.getpid(), None):
        process, scratch = running
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
        if process.poll() is None:
            process.wait()
            shutil.rmtree(scratch, ignore_errors=True)


def _prune(folder: Path) -> None:
    """Remove the packages that were used longest ago, and what dead builds have left."""
    with suppress(OSError):
        held = 0
        for package in sorted(folder.glob(f"{_KEY}.pt2"), key=lambda path: -path.stat().st_mtime):
            held += package.stat().st_size
            if held > _MOST_BYTES:
                package.unlink()
        for left in [*folder.glob(f"{_KEY}.build"), *folder.glob(f"{_KEY}.lock")]:
            if time.time() - left.stat().st_mtime > 24 * 3600:
                shutil.rmtree(left) if left.is_dir() else left.unlink()


def _forget_parents_build() -> None:
    global _one_build
    _one_build = threading.Lock()


if os.name == "posix":
    os.register_at_fork(after_in_child=_forget_parents_build)
