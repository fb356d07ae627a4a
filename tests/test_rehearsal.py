"""Every metric's CUDA kernels, run in Triton's interpreter."""

import importlib.util
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import pytest

from stfmetrics.engine.compiling import Compilation
from tests.catalogue import FAMILIES, assert_same, family_with_data, halves, is_compiled, scored

pytestmark = [
    pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="Triton is not installed"),
    pytest.mark.xdist_group("rehearsal"),
]
OPTIONS = {"regions": halves(), "groups": 2, "bootstrap": 3, "denormalize": (0.1, 0.9)}
KEYWORDS = {"group": [0, 1, 1, 0, 1], "sample_id": range(5), "sample_weight": [1, 2, 0, 1, 1]}


@pytest.fixture(scope="module")
def interpreter():
    """A process of its own, since Triton chooses its interpreter when it is imported."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        with mock.patch.dict(os.environ, TRITON_INTERPRET="1"):
            process.submit(int).result()
        yield process


def fail(self, subject, error):
    raise error


def rehearsed(family, options, keywords):
    from benchmarks.rehearsal import rehearsing

    with rehearsing() as lowered, mock.patch.object(Compilation, "give_up", fail):
        suite = scored(*family_with_data(family, **options), **keywords)
    assert lowered and is_compiled(suite)
    return {key: values.numpy() for key, values in suite.compute().items()}


@pytest.mark.parametrize(("family", "options"), [*((family, False) for family in FAMILIES), ("events", True)])
def test_the_cuda_kernels_equal_eager_code(family, options, interpreter):
    options, keywords = (OPTIONS, KEYWORDS) if options else ({}, {})
    found = interpreter.submit(rehearsed, family, options, keywords).result()
    for key, expected in scored(*family_with_data(family, **options), **keywords).compute().items():
        assert_same(found[key], expected)
