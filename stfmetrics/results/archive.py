"""A nest of plain values and tensors as one safetensors file, with the nest as JSON in its metadata."""

import hashlib
import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from stfmetrics._extras import require_extra
from stfmetrics.measure.arrays import Constant
from stfmetrics.results.atomic import atomic_path

with require_extra("cli"):
    import safetensors.torch

FORMAT = "stfmetrics.Result"
FORMAT_VERSION = 2


def is_storable(value: Any) -> bool:
    if isinstance(value, Mapping):
        return all(is_storable(key) and not isinstance(key, tuple) and is_storable(item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return all(map(is_storable, value))
    return isinstance(value, str | int | float | np.integer | np.floating | Tensor | Constant | None)


def write_archive(content: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
    tensors: dict[str, Tensor] = {}
    text = json.dumps(_encode(content, tensors), allow_nan=False, separators=(",", ":"))
    metadata = {"format": FORMAT, "format_version": str(FORMAT_VERSION), "content": text}
    metadata["checksum"] = _checksum(metadata)
    with atomic_path(path) as draft:
        draft.write_bytes(safetensors.torch.save(tensors, metadata))


def read_archive(path: str | os.PathLike[str]) -> Any:
    """The nest that was written, with lists for its tuples and tensors for its constants."""
    if Path(path).is_dir():
        raise ValueError(f"{path} is a folder. Give the file that `Result.save` wrote.")
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            _check_format(metadata, path)
            # Copies, since the file is mapped into memory and may be replaced.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        # Format 1 has no checksum, but it too names each tensor by its hash.
        is_summed = "checksum" in metadata or metadata["format_version"] != "1"
        if is_summed and metadata.get("checksum") != _checksum(metadata):
            raise damaged(path, "its checksum does not match")
        if any(name != _tensor_name(values) for name, values in tensors.items()):
            raise damaged(path, "its numbers have changed")
        return json.loads(metadata["content"], object_hook=lambda found: _decode(found, tensors))
    except (safetensors.SafetensorError, json.JSONDecodeError, KeyError, TypeError) as error:
        raise damaged(path, str(error)) from None


def damaged(path: str | os.PathLike[str], sign: str) -> ValueError:
    return ValueError(
        f"{path} is cut off, damaged or not a saved result ({sign}). Give a whole file that `Result.save` wrote."
    )


def _checksum(metadata: Mapping[str, str]) -> str:
    """It covers the tensors too, since the content names each by its hash."""
    return hashlib.sha256(f"{metadata['format_version']} {metadata['content']}".encode()).hexdigest()


def _tensor_name(values: Tensor) -> str:
    return hashlib.sha256(f"{values.dtype}{tuple(values.shape)}".encode() + values.numpy().tobytes()).hexdigest()[:12]


def _check_format(metadata: Mapping[str, str], path: str | os.PathLike[str]) -> None:
    if metadata.get("format") != FORMAT or not metadata.get("format_version", "").isdecimal():
        raise ValueError(f"{path} holds tensors, but is not a saved result. Give a file that `Result.save` wrote.")
    if (version := int(metadata["format_version"])) > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this stfmetrics reads up to {FORMAT_VERSION}. Upgrade it."
        )


def _encode(value: Any, tensors: dict[str, Tensor]) -> Any:
    """`value` as strict JSON. What JSON lacks becomes an object whose one key starts with a dollar sign."""
    if isinstance(value, Constant):
        value = value.values
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Tensor):
        # Named by content, so that a mask that many members share is stored once.
        tensors[name := _tensor_name(value)] = value.contiguous().clone()
        return {"$tensor": name}
    if isinstance(value, Mapping):
        if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return {key: _encode(item, tensors) for key, item in value.items()}
        return {"$pairs": _encode(list(value.items()), tensors)}
    if isinstance(value, list | tuple):
        return [_encode(item, tensors) for item in value]
    if not is_storable(value):
        raise ValueError(f"A {type(value).__name__} cannot be saved. Use text or numbers for labels and preset facts.")
    return {"$float": str(value)} if isinstance(value, float) and not math.isfinite(value) else value


def _decode(found: dict[str, Any], tensors: Mapping[str, Tensor]) -> Any:
    match found:
        case {"$tensor": name}:
            return tensors[name]
        case {"$pairs": pairs}:
            return dict(pairs)
        case {"$float": text}:
            return float(text)
    return found
