"""The scale of the data: checking it against `data_range`, and the conversions that published protocols make."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor

from stfmetrics.core import options as check
from stfmetrics.core.metric import BaseDailyMetric
from stfmetrics.measure.frames import Frames, shared
from stfmetrics.measure.statistic import Measured, Peak, Statistic, Sums

BYTE_RANGE = 255


@dataclass(frozen=True)
class Pixels:
    """What is done to both fields before they are compared. The default does nothing."""

    rescale: float | None = None
    #: True for the forecast, or "both".
    clip: bool | str = False
    as_bytes: bool = False
    scale: float = 1.0

    @classmethod
    def parse(cls, rescale: Any, clip: Any, as_bytes: Any, scale: Any = 1.0) -> "Pixels":
        rescale = None if rescale is None else check.number(rescale, "rescale", above=0)
        if rescale is None and (clip or as_bytes):
            raise ValueError("`clip` and `as_bytes` work on data in [0, 1]. Pass the range of the data as `rescale`.")
        clip = check.choice(clip, "clip", ["both"]) if isinstance(clip, str) else check.flag(clip, "clip")
        return cls(rescale, clip, check.flag(as_bytes, "as_bytes"), check.number(scale, "scale", above=0))

    @property
    def why_no_loss(self) -> str | None:
        return "rounding to bytes has no gradient, so leave out `as_bytes`" if self.as_bytes else None

    @property
    def factor(self) -> float:
        """What the fields of `pixel_fields` must still be multiplied by. Sums take it far more cheaply than maps."""
        return self.scale if self.rescale is None or self.as_bytes else self.scale / self.rescale


def to_pixels(values: Tensor, field: str, pixels: Pixels) -> Tensor:
    if pixels.rescale is not None and pixels.clip and (field == "preds" or pixels.clip == "both"):
        values = values.clamp(0, pixels.rescale)
    if pixels.rescale is not None and pixels.as_bytes:
        # In float32 whatever the input, since the rounding decides which byte a value falls in.
        values = (values.float() * (BYTE_RANGE / pixels.rescale)).floor().to(values.dtype)
    return values


@shared
def pixel_fields(frames: Frames, pixels: Pixels) -> tuple[Tensor, Tensor]:
    frames.note_landmarks(pixels.rescale or 0.0)
    return to_pixels(frames.preds, "preds", pixels), to_pixels(frames.target, "target", pixels)


@shared
def pixel_error(frames: Frames, pixels: Pixels) -> Tensor:
    if not pixels.clip and not pixels.as_bytes:
        return frames.error
    preds, target = pixel_fields(frames, pixels)
    return preds - target


@shared
def extremes(frames: Frames, field: str) -> tuple[Peak, Peak]:
    """The highest and the lowest of "preds" or "target"."""
    return frames.highest(getattr(frames, field)), frames.lowest(getattr(frames, field))


class Extremes(Statistic, name="extremes"):
    """The span of each field and, for data said to be bytes, whether it has fractions."""

    fractions: bool

    def measure(self, frames: Frames) -> Measured:
        measured: dict[str, Tensor | Peak] = {"cells": frames.cells}
        for name, values in (("preds", frames.preds), ("target", frames.target)):
            measured |= zip((f"{name}_high", f"{name}_low"), extremes(frames, name), strict=True)
            if self.fractions:
                measured[f"{name}_fraction"] = Peak(frames.grid_max(values - values.floor()))
        return measured


class DataRangeMixin(BaseDailyMetric):
    """Checks at `compute()` that the data is on the scale that the metric was told."""

    #: The option that gives the range, and what to do if the targets do not fit it.
    range_option: ClassVar[str] = "data_range"
    range_advice: ClassVar[str] = "Set `data_range` to the range of the data, or rescale it."

    def __init__(self, *statistics: Statistic, expected_range: float | None = None, **options: Any) -> None:
        self.expected_range = expected_range
        self._extremes = Extremes(expected_range == BYTE_RANGE)
        super().__init__(*statistics, *([] if self.expected_range is None else [self._extremes]), **options)

    def review(self, sums: Sums) -> Iterator[str]:
        yield from super().review(sums)
        if self.expected_range is not None:
            if problem := self._wrong_scale(sums, "target", self.expected_range):
                raise ValueError(f"The targets {problem}. {self.range_advice}")
            if problem := self._wrong_scale(sums, "preds", self.expected_range):
                yield self.forecast_warning(problem)

    def forecast_warning(self, problem: str) -> str:
        return f"The forecasts {problem}. They are scored as they are, so check their scale."

    def _wrong_scale(self, sums: Sums, field: str, expected: float) -> str | None:
        peaks = sums.of(self._extremes).fields
        high, low = float(peaks[f"{field}_high"]), -float(peaks[f"{field}_low"])
        if high - low > 2 * expected:
            return f"run from {low:.4g} to {high:.4g}, over twice `{self.range_option}={expected:g}`"
        if self._extremes.fractions and high <= 1 and peaks[f"{field}_fraction"] > 0:
            return f"are fractions that never exceed 1, but `{self.range_option}={expected:g}`"
        return None
