import importlib.util
import json
import os
from pathlib import Path

import pytest

from stfmetrics.engine import compiling

# The GPU tests need only torch, torchmetrics and pytest.
if importlib.util.find_spec("hypothesis"):
    from hypothesis import settings

    settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
    settings.load_profile("quick")

SHARED = Path(os.environ.get("STFMETRICS_TEST_DATA", Path(__file__).resolve().parents[2] / "shared"))


@pytest.fixture(autouse=True)
def _eager_unless_asked(monkeypatch):
    monkeypatch.setenv("STFMETRICS_COMPILE", "0")


@pytest.fixture(scope="session")
def data():
    """The folder of real data, which belongs to others and is not in the repository."""
    if not (SHARED / "data").is_dir():
        pytest.skip(f"no real data in {SHARED}: set STFMETRICS_TEST_DATA")
    return SHARED / "data"


@pytest.fixture(scope="session")
def reference_values(data):
    """What the peers' own code scores on the real data."""
    return json.loads((SHARED / "reference" / "values.json").read_text())


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory, request):
    """One cache of compiled code for all the workers, and never the user's own."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if hasattr(request.config, "workerinput") else base) / "compiled"
    return Path(os.environ.setdefault("STFMETRICS_CACHE", str(folder)))


@pytest.fixture
def complaints(caplog):
    """A function that gives what the library has logged."""
    compiling._log_once.cache_clear()
    return lambda: [record.getMessage() for record in caplog.get_records("call") if record.name == "stfmetrics"]


@pytest.fixture
def compiled(monkeypatch, complaints):
    """Compiles at once, and fails a test in which anything had to stay eager."""
    monkeypatch.setenv("STFMETRICS_COMPILE", "1")
    yield
    assert not complaints()


@pytest.fixture(params=["eager", "compiled"])
def each_mode(request):
    if request.param == "compiled":
        request.getfixturevalue("compiled")
