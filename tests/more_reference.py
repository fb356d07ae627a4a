"""The inputs behind the peers' values for the ensemble, probability and image scores. They lie beside the real data."""

import json
import runpy
from functools import cache

import numpy as np
import pytest
import torch

from tests.conftest import SHARED


def _file(name):
    if not (path := SHARED / "reference" / name).is_file():
        pytest.skip(f"no {path}: set STFMETRICS_TEST_DATA")
    return path


@cache
def peer_case(name, variant=0):
    case = runpy.run_path(str(_file("more_cases.py")))[name](variant)
    return {key: torch.from_numpy(x) if isinstance(x, np.ndarray) else x for key, x in case.items()}


def peer_value(name):
    return json.loads(_file("more_values.json").read_text())[name]["values"]
