"""Colour scales."""

from dataclasses import dataclass

import matplotlib
import numpy as np
from matplotlib.colors import Colormap, Normalize, PowerNorm

#: For cells with no value, such as land.
NO_VALUE = "#c8c8c8"
_GAIN_LIMITS = (2, 5, 10, 20, 50, 100)


@dataclass(frozen=True)
class Shading:
    name: str
    low: float
    high: float
    #: The ends that some values lie beyond, as matplotlib's colour bar takes it.
    extend: str = "neither"
    #: Under 1, more of the colours go to the small values.
    gamma: float = 1

    @classmethod
    def of(cls, values: np.ndarray, centre: float | None, outliers: float = 0) -> "Shading":
        """Diverging around `centre`, or around 0 for values of both signs. So many percent may lie beyond an end."""
        finite = values[np.isfinite(values)]
        if not finite.size:
            return cls("viridis", 0, 1)
        least, most = float(finite.min()), float(finite.max())
        sample = np.append(finite[:: 1 + finite.size // 10**5], most)
        low, high = np.percentile(sample, [outliers, 100 - outliers]).tolist()
        if low == high or not outliers:
            low, high = least, most
        # A few cells just under 0 do not make rain a signed quantity.
        if centre is None and min(-low, high) > 0.05 * (high - low):
            centre = 0
        if centre is not None:
            reach = max(centre - low, high - centre) or 1
            low, high = centre - reach, centre + reach
        elif 0 <= least < 0.1 * high:
            low = 0
        extend = ("neither", "min", "max", "both")[(least < low) + 2 * (most > high)]
        # Light rain would not show beside the few heavy cells.
        is_skewed = outliers and centre is None and low == 0 < most and np.median(sample[sample > 0]) < 0.1 * high
        name, high = "viridis" if centre is None else "RdBu_r", high if high > low else low + 1
        return cls(name, low, high, extend, 0.5 if is_skewed else 1)

    @classmethod
    def of_gains(cls, gains: np.ndarray) -> "Shading":
        """Blue is better and red is worse."""
        finite = np.abs(gains[np.isfinite(gains)])
        typical = np.percentile(finite, 80) if finite.size else 0
        limit = next((limit for limit in _GAIN_LIMITS if limit >= typical), _GAIN_LIMITS[-1])
        return cls("gain", -limit, limit, "both")

    @property
    def colours(self) -> Colormap:
        if self.name == "gain":
            # Without its darkest ends, so that black numbers stay readable.
            return matplotlib.colors.ListedColormap(matplotlib.colormaps["RdBu"](np.linspace(0.2, 0.8, 17)))
        return matplotlib.colormaps[self.name].with_extremes(bad=NO_VALUE)

    @property
    def norm(self) -> Normalize:
        return Normalize(self.low, self.high) if self.gamma == 1 else PowerNorm(self.gamma, self.low, self.high)

    def finite(self, values: np.ndarray) -> np.ndarray:
        """Matplotlib would take an infinite value for a missing one."""
        return np.nan_to_num(values, nan=np.nan, posinf=self.high, neginf=self.low)

    def stops(self, count: int = 17) -> list[str]:
        return [matplotlib.colors.to_hex(colour) for colour in self.colours(np.linspace(0, 1, count) ** self.gamma)]
