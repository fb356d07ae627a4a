"""Bad days for the cache of compiled code. Each gives the right scores, and leaves no process behind."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from stfmetrics.engine import cache as packages
from stfmetrics.engine import compiling
from tests.catalogue import drifting_fields, is_compiled, scored
from tests.test_compiling import job_of, new_metric

pytestmark = [
    pytest.mark.xdist_group("one kernel"),
    pytest.mark.skipif(sys.platform != "linux", reason="it looks for processes in /proc"),
]

PROGRAM = """
import os, sys, time, torch
from tests.catalogue import drifting_fields, is_compiled
from tests.test_compiling import new_metric
from stfmetrics.engine import cache, compiling
compiling._WORK_BEFORE_BUILD = compiling._WORK_BEFORE_COSTLY_BUILD = 0
metric, target = new_metric(), drifting_fields(2, 2)[1]

def step():
    metric.update(target + 2, target)
    assert abs(metric.overall() - 2) < 1e-6

def start_building():
    step()
    while not cache._running:
        time.sleep(0.01)
"""


def scores_rightly():
    """Whether compiled code did so."""
    _, target = drifting_fields(2, 2)
    metric = scored(new_metric(), target + 2, target)
    assert metric.overall() == pytest.approx(2)
    return is_compiled(metric)


def processes_in(folder):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if str(folder).encode() in (process / "cmdline").read_bytes():
                found.append(int(process.name))
        except OSError:
            continue
    return found


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def run(code, **variables):
    environment = os.environ | {"STFMETRICS_COMPILE": ""} | variables
    command = [sys.executable, "-c", PROGRAM + textwrap.dedent(code)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, cwd=Path(__file__).parents[1])


@pytest.fixture
def package(monkeypatch):
    """The package of `new_metric`, in the cache that the tests share."""
    monkeypatch.setenv("STFMETRICS_COMPILE", "1")
    assert scores_rightly()
    return packages.package_path(*job_of(new_metric(), *drifting_fields(2, 2)))


@pytest.fixture
def folder(package, tmp_path, monkeypatch):
    """An empty cache."""
    (tmp_path / "cache").mkdir(0o700)
    monkeypatch.setenv("STFMETRICS_CACHE", str(tmp_path / "cache"))
    yield tmp_path / "cache"
    wait_until(lambda: not processes_in(tmp_path / "cache"), 5)
    assert not list(tmp_path.glob("cache/*.build"))


@pytest.fixture
def quick_builds(package, monkeypatch):
    """A build copies the package. This lists the builds."""
    built = []
    monkeypatch.setattr(
        packages, "_run_builder", lambda _, to, __: built.append(shutil.copy(package, to / "package.pt2"))
    )
    return built


def test_a_second_run_is_compiled_from_its_first_batch_without_the_compiler(package):
    done = run("sys.modules['torch._dynamo'] = None; step(); print(is_compiled(metric))")
    assert (done.stdout.split(), done.stderr) == (["True"], "")


def test_a_new_folder_and_its_packages_are_closed_to_others(quick_builds, tmp_path, monkeypatch):
    monkeypatch.setenv("STFMETRICS_CACHE", str(tmp_path / "new" / "cache"))
    assert scores_rightly()
    assert not any(path.stat().st_mode & 0o077 for path in [tmp_path / "new/cache", *tmp_path.glob("new/cache/*")])


@pytest.mark.parametrize("opened", ["folder", "package"])
def test_what_others_can_write_to_is_not_used(opened, folder, package, complaints):
    shutil.copy(package, folder)
    (folder if opened == "folder" else folder / package.name).chmod(0o777)
    assert not scores_rightly()
    assert ["others can write" in line for line in complaints()] == [True]


@pytest.mark.parametrize("fault", [errno.EROFS, errno.ENOSPC], ids=["read-only", "full"])
@pytest.mark.parametrize("filled", [False, True])
def test_a_cache_that_cannot_be_written(fault, filled, folder, package, monkeypatch, complaints):
    def refuse(*_, **__):
        raise OSError(fault, os.strerror(fault))

    if filled:
        shutil.copy(package, folder)
    # Modes would not stop a test that runs as root.
    for name in ("touch", "write_text"):
        monkeypatch.setattr(Path, name, refuse)
    assert scores_rightly() == filled
    assert len(complaints()) == (not filled)


def test_a_cache_that_cannot_be_made(package, tmp_path, monkeypatch, complaints):
    (tmp_path / "file").touch()
    monkeypatch.setenv("STFMETRICS_CACHE", str(tmp_path / "file" / "cache"))
    assert not scores_rightly() and len(complaints()) == 1


@pytest.mark.parametrize("damage", ["empty", "cut off", "zeroed"])
def test_a_damaged_package_is_built_again(damage, folder, package, quick_builds, capfd):
    whole = package.read_bytes()
    third = len(whole) // 3
    left = {"empty": b"", "cut off": whole[:third], "zeroed": whole[:third] + bytes(third) + whole[2 * third :]}
    (folder / package.name).write_bytes(left[damage])
    (folder / package.name).chmod(0o600)
    assert scores_rightly() and len(quick_builds) == 1
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("other", ["torch.__version__", "platform.machine", "torch.backends.cpu.get_cpu_capability"])
def test_a_package_of_another_torch_or_processor_is_not_run(other, folder, package, quick_builds, monkeypatch, request):
    shutil.copy(package, folder)
    monkeypatch.setattr(other, "2.99.0" if "version" in other else lambda: "other")
    request.addfinalizer(packages._toolchain.cache_clear)
    packages._toolchain.cache_clear()
    assert scores_rightly() and len(quick_builds) == 1


def test_the_cache_is_bounded_and_spares_other_files(folder, package, quick_builds, monkeypatch):
    monkeypatch.setattr(packages, "_MOST_BYTES", 2.5 * package.stat().st_size)
    for age, name in enumerate(["a" * 40, "b" * 40, "c" * 40, "my model"], 1):
        os.utime(shutil.copy(package, folder / f"{name}.pt2"), (0, time.time() - 100 * age))
    assert scores_rightly()
    assert {path.stem for path in folder.glob("*.pt2")} == {package.stem, "a" * 40, "my model"}


def test_with_no_compiler_it_stays_eager_and_logs_one_line(folder, monkeypatch, complaints):
    monkeypatch.setenv("CXX", str(folder / "none"))
    assert not scores_rightly()
    assert not is_compiled(scored(new_metric(lambda frames: frames.preds), *drifting_fields(1, 1)))
    assert ["no C++ compiler" in line for line in complaints()] == [True]


def test_threads_with_metrics_of_their_own(folder, quick_builds):
    assert all(ThreadPoolExecutor(4).map(lambda _: all(scores_rightly() for _ in range(10)), range(4)))
    assert len(quick_builds) == 1


def test_eight_ranks_share_one_build(folder):
    code = """
        torch.set_num_threads(1)
        real = cache._run_builder
        cache._run_builder = lambda *job: (os.write(1, b"build "), real(*job))
        for rank in range(8):
            if not os.fork():
                while step() or not is_compiled(metric):
                    time.sleep(0.5)
                os._exit(0)
        print([os.wait()[1] for rank in range(8)] == [0] * 8)
    """
    done = run(code)
    assert (done.stdout.split(), done.stderr) == (["build", "True"], "")


def test_a_compiling_process_that_is_killed(folder, monkeypatch, complaints):
    monkeypatch.delenv("STFMETRICS_COMPILE")
    monkeypatch.setattr(compiling, "_WORK_BEFORE_BUILD", 0)
    monkeypatch.setattr(compiling, "_WORK_BEFORE_COSTLY_BUILD", 0)
    (_, target), threads = drifting_fields(2, 2), torch.get_num_threads()
    metric = scored(new_metric(), target + 2, target)
    wait_until(lambda: processes_in(folder))
    os.kill(processes_in(folder)[0], signal.SIGKILL)
    wait_until(lambda: metric.update(target + 2, target) or complaints())
    assert torch.get_num_threads() == threads
    assert not is_compiled(metric) and torch.allclose(metric.overall(), torch.tensor(2.0).double())


@pytest.mark.parametrize("ending", ["pass", "os._exit(0)", "os.kill(os.getpid(), 9)"])
def test_a_run_that_ends_in_the_middle_of_a_build(ending, folder):
    done = run(f"start_building(); {ending}")
    assert (done.stdout, done.stderr) == ("", "")
    assert ending != "pass" or not processes_in(folder)
    wait_until(lambda: not processes_in(folder))
    assert not list(folder.glob("*.pt2"))


def test_a_forked_child_that_ends_leaves_the_build_alone(folder):
    code = """
        torch.set_num_threads(1)
        start_building()
        if not os.fork():
            step()
            sys.exit()
        print(os.wait()[1], cache._running[os.getpid()][0].poll())
    """
    assert run(code).stdout.split() == ["0", "None"]
