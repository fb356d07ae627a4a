"""Stored numbers to physical values, with NaN for fill values, flags and values outside the valid range.

xarray's own decoding passes flags and invalid values for data, and widens most packed data to float64.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from stfmetrics.files.stored import Stored
from stfmetrics.files.units import Conversion, units_of

RangePolicy = Literal["check", "apply", "ignore"]

# Flags are a handful of codes. More distinct values than this outside the valid range are data.
_MOST_FLAGS = 8


@dataclass(frozen=True)
class Missing:
    """What the user says about missing values."""

    valid_range: RangePolicy = "check"
    codes: tuple[float, ...] = ()
    #: Flags are data whatever the variable, as they are in a map of regions.
    keeps_flags: bool = False
    #: A code of 0 answers a question about some files, and must not take the zeros of the others.
    zero_only_in_doubt: bool = False

    def for_file(self, zero_in_doubt: bool) -> "Missing":
        keeps_zeros = self.zero_only_in_doubt and not zero_in_doubt
        return replace(self, codes=tuple(code for code in self.codes if code)) if keeps_zeros else self


def _packing(attrs: Any) -> Conversion:
    # Through their shortest text, so that a float32 0.01 means 0.01.
    factors = (attrs.get("scale_factor", 1), attrs.get("add_offset", 0))
    return Conversion(*(float(str(np.ravel(factor)[0])) for factor in factors))


def zero_is_in_doubt(stored: Stored) -> bool:
    """Whether a stored 0 may be a cell that was never written, and would be unpacked into a plausible value."""
    attrs = stored.variable.attrs
    if stored.fill is None or stored.fill != 0 or _packing(attrs) == Conversion():
        return False
    declared = [code for name in ("_FillValue", "missing_value") for code in np.ravel(attrs.get(name, []))]
    return 0 not in declared and (not declared or stored.absent_chunks() > 0)


class Decoder:
    def __init__(self, stored: Stored, conversion: Conversion, missing: Missing) -> None:
        attrs, encoding = stored.variable.attrs, stored.variable.encoding
        self._subject, self._native = f"{stored.path}:{stored.name}", stored.variable.dtype.newbyteorder("=")
        # What xarray has unpacked still has flags and a range in the file's numbers.
        self._unpacked_by = _packing(encoding)
        on_disk = np.dtype(encoding.get("dtype") or self._native).newbyteorder("=")
        self._is_unsigned = str((encoding | attrs).get("_Unsigned")).lower() == "true" and on_disk.kind == "i"
        self._on_disk = np.dtype(f"u{on_disk.itemsize}") if self._is_unsigned else on_disk
        self._dtype = self._on_disk if self._native == on_disk else self._native
        self._packing = self._unpacked_by.then(_packing(attrs))
        self._scaling, self._whole = _packing(attrs).then(conversion), self._packing.then(conversion)
        self._stand_ins = {code: x * conversion.scale + conversion.offset for code, x in stored.stand_ins.items()}
        self._low, self._high = self._valid_range(attrs, missing.valid_range)
        self._has_range = (self._low, self._high) != (-math.inf, math.inf)
        self._states_range = bool({"valid_range", "valid_min", "valid_max"} & set(attrs))
        self._checks_range = missing.valid_range == "check" and self._on_disk.kind == "f"
        self._outliers = np.empty(0, self._dtype)

        given = [attrs.get("_FillValue", []), attrs.get("missing_value", []), missing.codes, stored.fill or []]
        self._blank = None
        if "_FillValue" not in encoding | attrs and (fill := stored.default_fills.get(on_disk.str[1:])) is not None:
            # Where the fill is also an ordinary value, as white is in an image, it must fill a whole frame.
            is_image = on_disk.itemsize == 1 and self._packing == Conversion() and units_of(attrs) in (None, "1")
            if is_image or self._is_unsigned or (self._has_range and self._low <= fill <= self._high < math.inf):
                self._blank = self._as_stored(fill)[0]
            else:
                given.append(fill)
        flags = self._as_stored(attrs.get("flag_values", []))
        if len(flags) and not missing.keeps_flags and not self._flags_are_data(flags):
            given.append(flags)
        self._codes = {code for part in given for code in self._as_stored(part) if not np.isnan(code)}

    def __call__(self, raw: np.ndarray, may_write: bool) -> np.ndarray:
        """Decode frames along the first axis."""
        raw = np.require(raw, self._native, ["C"]).view(self._dtype)
        blank = self._blank_frames(raw)
        values = raw
        if self._codes or self._stand_ins or self._has_range or self._scaling != Conversion() or blank:
            values = self._decode_frames(raw, may_write and raw.flags.writeable)
            if blank:
                values[blank] = np.nan
        return np.require(values, requirements="W")

    def as_in_file(self, value: float) -> float:
        """The stored number behind a decoded value."""
        number = self._whole.undo(value)
        return float(f"{number:.6g}") if self._on_disk.kind == "f" else round(number)

    def _blank_frames(self, raw: np.ndarray) -> list[int]:
        if self._blank is None:
            return []
        suspects = np.flatnonzero(raw.reshape(len(raw), -1)[:, 0] == self._blank)
        return [int(frame) for frame in suspects if (raw[frame] == self._blank).all()]

    def _decode_frames(self, raw: np.ndarray, may_write: bool) -> np.ndarray:
        kind, size = self._dtype.kind, self._dtype.itemsize
        is_wide = size > 4 if kind == "f" else size >= 4 and self._packing == Conversion()
        dtype = np.float64 if is_wide else np.float32
        values = raw if may_write and raw.dtype == dtype else np.empty(raw.shape, dtype)
        # A little at a time, so that the passes over it stay in the cache.
        flat, out, step = raw.reshape(-1), values.reshape(-1), 2**16
        by_table = kind in "iu" and size <= 2
        for piece in (slice(first, first + step) for first in range(0, flat.size, step)):
            if by_table:
                self._table.take(flat[piece].view(f"u{size}"), out=out[piece], mode="clip")
            else:
                self._decode(flat[piece], out[piece])
        return values

    @cached_property
    def _table(self) -> np.ndarray:
        """The value of every bit pattern of a short integer."""
        patterns = np.arange(256**self._dtype.itemsize, dtype=f"u{self._dtype.itemsize}").view(self._dtype)
        table = np.empty(patterns.shape, np.float32)
        self._decode(patterns, table)
        return table

    def _decode(self, raw: np.ndarray, out: np.ndarray) -> None:
        numbers = raw if self._unpacked_by == Conversion() else self._unpacked_by.undo(raw)
        numbers = np.rint(numbers) if numbers is not raw and self._on_disk.kind != "f" else numbers
        changes = [(numbers == code, value) for code, value in self._stand_ins.items()]
        changes += [(numbers == code, np.nan) for code in self._codes]
        if self._has_range:
            changes.append(((numbers < self._low) | (numbers > self._high), np.nan))
            if self._checks_range:
                self._require_flags(numbers[changes[-1][0]])
        scale, offset = self._scaling.scale, self._scaling.offset
        # Only fill values overflow, and they are replaced below.
        with np.errstate(over="ignore"):
            if offset or raw.dtype.kind != "f":
                out[...] = raw * np.float64(scale) + offset
            elif scale != 1 or not np.may_share_memory(raw, out):
                np.multiply(raw, scale, out=out, dtype=out.dtype)
        for cells, value in changes:
            if cells.any():
                np.copyto(out, value, where=cells)

    def _require_flags(self, outside: np.ndarray) -> None:
        self._outliers = np.union1d(self._outliers, outside[~np.isin(outside, [*self._outliers, *self._codes])])
        if len(self._outliers) > _MOST_FLAGS:
            raise ValueError(
                f"{self._subject} has a valid range of {self._low:g} to {self._high:g}, but has many values beyond it, "
                f"from {self._outliers[0]:g} to {self._outliers[-1]:g}. If the range was copied from other data, pass "
                "--valid-range ignore. To count them as missing, pass --valid-range apply."
            )

    def _flags_are_data(self, flags: np.ndarray) -> bool:
        """True for a map of classes, and False for a quantity that has a few codes beside it."""
        if self._packing != Conversion():
            return False
        if self._has_range:
            return self._low <= flags.min() <= self._low + 1 and flags.max() == self._high
        return not self._states_range and (self._on_disk.kind != "f" or 0 in flags)

    def _as_stored(self, given: Any) -> np.ndarray:
        """An attribute's numbers, so that they compare rightly with the stored ones."""
        values = np.atleast_1d(given)
        if values.dtype.kind in "US":
            values = np.array(" ".join(values.astype(str)).replace(",", " ").split(), float)
        if self._on_disk.kind == "f":
            with np.errstate(over="ignore"):
                return values.astype(self._on_disk if self._on_disk.itemsize < self._dtype.itemsize else self._dtype)
        return values % np.int64(256**self._on_disk.itemsize) if self._is_unsigned else values

    def _valid_range(self, attrs: Any, policy: RangePolicy) -> tuple[Any, Any]:
        given = np.ravel(attrs.get("valid_range", [attrs.get("valid_min"), attrs.get("valid_max")]))
        if policy == "ignore":
            return -math.inf, math.inf
        if len(given) != 2:
            raise ValueError(f"{self._subject} has a valid_range that is not two numbers. Pass --valid-range ignore.")
        low, high = (
            default if bound is None else self._as_stored(bound)[0]
            for bound, default in zip(given, (-math.inf, math.inf), strict=True)
        )
        are_floats = any(isinstance(bound, float | np.floating) for bound in given)
        if are_floats and self._on_disk.kind != "f" and self._packing != Conversion():
            # Bounds that are floats, on packed integers, are in the unpacked units.
            low, high = sorted(np.round(self._packing.undo(float(bound))) for bound in (low, high))
        return low, high
