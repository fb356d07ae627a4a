"""Axis orders, and the view of any of them as (batch, lead, channel, [member,] height, width)."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from torch import Tensor

AXIS_NAMES = {"B": "batch", "T": "lead", "C": "channel", "M": "member", "H": "height", "W": "width", "P": "point"}


@lru_cache
def _arrangement(axes: str) -> tuple[list[int], tuple[slice | None, ...]]:
    # A list of points is a grid of one row.
    axes = axes.replace("P", "W")
    wanted = "BTCMHW" if "M" in axes else "BTCHW"
    return [axes.index(axis) for axis in wanted if axis in axes], tuple(
        slice(None) if axis in axes else None for axis in wanted
    )


@dataclass(frozen=True)
class Layout:
    """The axis orders of the forecast and the target, which differ only by the member axis."""

    preds: str
    target: str

    @classmethod
    def parse(cls, layout: Any) -> "Layout":
        axes = layout.replace("N", "B") if isinstance(layout, str) else ""
        known = set(axes) <= set(AXIS_NAMES) and 0 < len(set(axes)) == len(axes)
        if not known or set(axes) & set("HWP") not in (set(), {"H", "W"}, {"P"}):
            legend = ", ".join(f"{letter} ({name})" for letter, name in AXIS_NAMES.items())
            raise ValueError(
                f"`layout` {layout!r} is not valid. Name each axis once, as in 'BTCHW', from {legend}, "
                "with both of H and W, or P, or none of them."
            )
        return cls(axes, axes.replace("M", ""))

    @property
    def has_members(self) -> bool:
        return self.preds != self.target

    @property
    def has_points(self) -> bool:
        return "P" in self.preds

    def view(self, values: Tensor, name: str) -> Tensor:
        """View `preds`, or any array laid out like the target, in the standard order."""
        axes = self.preds if name == "preds" else self.target
        if values.ndim != len(axes):
            raise ValueError(
                f"`{name}` has shape {tuple(values.shape)}, but layout {self.preds!r} gives it {len(axes)} axes "
                f"({', '.join(AXIS_NAMES[axis] for axis in axes)}). Set `layout=` to the axes of your data, "
                "such as 'BTHW', 'BCHW' or, for an ensemble, 'BMTCHW'."
            )
        if axes == "BTCHW":
            return values
        order, missing = _arrangement(axes)
        return values.permute(order)[missing]
