"""Fingerprints of a run's inputs, by which `merge` knows that jobs read the same data."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stfmetrics.files.formats import Opener
from stfmetrics.files.location import is_url, shown, zarr_markers
from stfmetrics.files.source import Source
from stfmetrics.measure.arrays import digest

#: A digest of the sizes and times of change of a file, and one of its content, or None if that was not read.
Fingerprint = list[str | None]

# Up to this size a source is read whole, so that a copy of it is known to be the same.
_MOST_HASHED_BYTES = 64 * 2**20


def are_same(first: Fingerprint, second: Fingerprint) -> bool:
    return first[1] == second[1] if first[1] and second[1] else first[0] == second[0]


def fingerprints(sources: Sequence[Source], opener: Opener) -> dict[str, Fingerprint]:
    """Of the variables of one input: each file's, by its full path."""
    items = [item for source in sources for item in source.location.items]
    if not all(isinstance(item, str) for item in items):
        return {name: [name, name] for name in map(_sampled, sources)}
    listings = {item: _listing(item, opener) for item in dict.fromkeys(items)}
    is_small = sum(size for listing in listings.values() for _, size, _ in listing) <= _MOST_HASHED_BYTES
    found: dict[str, Fingerprint] = {}
    for item, listing in listings.items():
        # A fetched copy has no lasting time of change.
        is_hashed = all(isinstance(file, Path) for file, _, _ in listing) and (is_small or is_url(item))
        content = digest(repr([_hashed(file) for file, _, _ in listing])) if is_hashed else None
        name = shown(item) if is_url(item) else str(Path(item).resolve())
        found[name] = [digest(repr([entry[1:] for entry in listing])), content]
    return found


def _listing(item: str, opener: Opener) -> list[tuple[Any, int, Any]]:
    """The files of an input, with their sizes and times of change. Of a remote store, only its metadata."""
    if (local := opener.local(item)) is None:
        import fsspec

        system, path = fsspec.url_to_fs(item)
        names = filter(system.exists, [*zarr_markers(path), f"{path.rstrip('/')}/.zmetadata"])
        return [(name, 0, digest(system.cat_file(name))) for name in names]
    files = sorted(one for one in Path(local).rglob("*") if one.is_file()) if Path(local).is_dir() else [Path(local)]
    return [(file, (status := file.stat()).st_size, status.st_mtime_ns) for file in files]


def _hashed(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def _sampled(source: Source) -> str:
    """An object in memory is known by its times, and by frames from all along it."""
    table, content = source.timeline.table, hashlib.sha256()
    frames = table.index.to_numpy() if len(table) else np.arange(source.first_frames[-1])
    count = min(max(_MOST_HASHED_BYTES // source.frame_bytes, 2), len(frames))
    content.update(table.to_csv().encode())
    content.update(source.read(frames[np.linspace(0, len(frames) - 1, count).astype(int)]).tobytes())
    return f"an object in memory ({content.hexdigest()[:12]})"
