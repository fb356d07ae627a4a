"""Imports of optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal


@contextmanager
def require_extra(extra: Literal["cli", "grib", "lightning", "lpips"]) -> Iterator[None]:
    """Wrap imports, so that a missing package names the extra that brings it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ImportError(
            f"This needs `{error.name}`, which comes with the `{extra}` extra. "
            f'In the stfmetrics source folder, run: pip install ".[{extra}]"',
            name=error.name,
        ) from error
