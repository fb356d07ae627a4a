"""Files that are replaced whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A temporary path to write to, which replaces `path` if the block succeeds. Missing folders are made."""
    final = Path(path)
    if final.is_dir():
        raise ValueError(f"{final} is a folder. Give the name of a file.")
    final.parent.mkdir(parents=True, exist_ok=True)
    # A folder beside the file: a rename is atomic only within one file system, and the file keeps its usual mode.
    with tempfile.TemporaryDirectory(dir=final.parent, prefix=".writing-") as folder:
        draft = Path(folder, final.name)
        yield draft
        with draft.open("r+b") as written:
            os.fsync(written.fileno())
        draft.replace(final)
