import json
import os
from pathlib import Path

import pytest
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
