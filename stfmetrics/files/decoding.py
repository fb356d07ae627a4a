"""Stored numbers to physical values, with NaN for fill values, flags and values outside the valid range.

xarray's own decoding passes flags and invalid values for data, and widens most packed data to float64.
"""

import math
from functools import cached_property
from typing import Any, Literal

import numpy as np

from stfmetrics.files.stores import Stored
from stfmetrics.files.units import Conversion

RangePolicy = Literal["check", "apply", "ignore"]

# Flags are a handful of codes. More distinct values than this outside the valid range are data.
_MOST_FLAGS = 8


class Decoder:
    def __init__(self, stored: Stored, conversion: Conversion, policy: RangePolicy) -> None:
        attrs = stored.attrs
        self._stored, self._native = stored, stored.dtype.newbyteorder("=")
        unsigned = str(attrs.get("_Unsigned")).lower() == "true" and self._native.kind == "i"
        self._dtype = np.dtype(f"u{self._native.itemsize}") if unsigned else self._native
        self._packing = Conversion(_number(attrs.get("scale_factor", 1)), _number(attrs.get("add_offset", 0)))
        self._scaling = self._packing.then(conversion)
        codes = [
            self._as_stored(attrs[name]) for name in ("_FillValue", "missing_value", "flag_values") if name in attrs
        ]
        self._codes = {code for part in codes for code in part if not np.isnan(code)}
        self._low, self._high = self._valid_range(policy)
        self._has_range = (self._low, self._high) != (-math.inf, math.inf)
        self._checks_range = policy == "check" and self._dtype.kind == "f"
        self._outliers = np.empty(0, self._dtype)

    @property
    def changes_values(self) -> bool:
        return bool(self._codes) or self._has_range or self._scaling != Conversion()

    def __call__(self, raw: np.ndarray) -> np.ndarray:
        """Decode frames along the first axis. It may write to `raw`."""
        raw = np.require(raw, self._native, ["C", "W"]).view(self._dtype)
        if not self.changes_values:
            return raw
        short = self._dtype.kind in "iu" and self._dtype.itemsize <= 2
        in_place = self._dtype.kind == "f" and self._dtype.itemsize >= 4
        wide = self._dtype.itemsize >= 4 and self._packing == Conversion()
        values = raw if in_place else np.empty(raw.shape, np.float64 if wide else np.float32)
        # A few frames at a time, so that the passes over them stay in the cache.
        step = max(2**18 // raw[0].size, 1)
        for first in range(0, len(raw), step):
            some, out = raw[first : first + step], values[first : first + step]
            if short:
                self._table.take(some.view(f"u{self._dtype.itemsize}"), out=out, mode="clip")
            else:
                self._decode(some, out)
        return values

    @cached_property
    def _table(self) -> np.ndarray:
        """The value of every bit pattern of a short integer."""
        patterns = np.arange(256**self._dtype.itemsize, dtype=f"u{self._dtype.itemsize}").view(self._dtype)
        table = np.empty(patterns.shape, np.float32)
        self._decode(patterns, table)
        return table

    def _decode(self, raw: np.ndarray, out: np.ndarray) -> None:
        gaps = [raw == code for code in self._codes]
        if self._has_range:
            gaps.append((raw < self._low) | (raw > self._high))
            if self._checks_range:
                self._require_flags(raw[gaps[-1]])
        scale, offset = self._scaling.scale, self._scaling.offset
        # Only fill values overflow, and they are replaced below.
        with np.errstate(over="ignore"):
            if offset or raw.dtype.kind != "f":
                out[...] = raw * np.float64(scale) + offset
            elif scale != 1 or raw.dtype != out.dtype:
                np.multiply(raw, scale, out=out, dtype=out.dtype)
        for gap in gaps:
            if gap.any():
                np.copyto(out, np.nan, where=gap)

    def _require_flags(self, outside: np.ndarray) -> None:
        self._outliers = np.union1d(self._outliers, outside[~np.isin(outside, [*self._outliers, *self._codes])])
        if len(self._outliers) > _MOST_FLAGS:
            raise ValueError(
                f"{self._stored.path} gives {self._stored.name} a valid range of {self._low:g} to {self._high:g}, but "
                f"has many values beyond it, from {self._outliers[0]:g} to {self._outliers[-1]:g}. If the range was "
                "copied from other data, pass --valid-range ignore. To count them as missing, pass --valid-range apply."
            )

    def _as_stored(self, given: Any) -> np.ndarray:
        """An attribute's numbers, so that they compare rightly with the stored ones."""
        values = np.atleast_1d(given)
        if values.dtype.kind in "US":
            values = np.array(" ".join(values.astype(str)).replace(",", " ").split(), float)
        if self._dtype.kind == "f":
            with np.errstate(over="ignore"):
                return values.astype(self._dtype)
        return values % np.int64(256**self._dtype.itemsize) if self._dtype != self._native else values

    def _valid_range(self, policy: RangePolicy) -> tuple[Any, Any]:
        if policy == "ignore":
            return -math.inf, math.inf
        attrs = self._stored.attrs
        given = np.ravel(attrs.get("valid_range", [attrs.get("valid_min"), attrs.get("valid_max")]))
        if len(given) != 2:
            raise ValueError(
                f"{self._stored.path} has a valid_range that is not two numbers. Pass --valid-range ignore."
            )
        low, high = (
            default if bound is None else self._as_stored(bound)[0]
            for bound, default in zip(given, (-math.inf, math.inf), strict=True)
        )
        packing = self._packing
        if (
            self._dtype.kind != "f"
            and packing != Conversion()
            and any(isinstance(b, float | np.floating) for b in given)
        ):
            # Bounds that are floats, on packed integers, are in the unpacked units.
            low, high = sorted(np.round((float(bound) - packing.offset) / packing.scale) for bound in (low, high))
        return low, high


def _number(attribute: Any) -> float:
    """Through its shortest text, so that a float32 0.01 means 0.01."""
    return float(str(np.ravel(attribute)[0]))
