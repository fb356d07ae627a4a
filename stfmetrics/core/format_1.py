"""How release 0.1.0 named what it saved. This is a record of the past, and must not follow changes to the code."""

import dataclasses
import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor

from stfmetrics.core.keys import array_label, chosen_settings, chosen_setup
from stfmetrics.measure.arrays import Constant, as_tensor
from stfmetrics.measure.statistic import Statistic

# By saved name: the class, then its settings in order.
_STATISTICS = {
    "anomaly_products": "AnomalyProducts climatology",
    "area_error": "AreaError threshold area",
    "cell_count": "CellCount",
    "centre_distance": "CentreDistance threshold largest",
    "centre_motion": "CentreMotion threshold largest",
    "centroid_distance": "CentroidDistance",
    "concentration_range": "ConcentrationRange",
    "contingency": "Contingency thresholds inclusive pool",
    "coverage": "Coverage",
    "cumulative_errors": "CumulativeErrors",
    "edge_distances": "EdgeDistances threshold area",
    "edge_fractions": "EdgeFractions threshold sizes",
    "edge_length": "EdgeLength threshold area melsom",
    "ensemble_distances": "EnsembleDistances",
    "ensemble_variance": "EnsembleVariance",
    "errors": "Errors pixels",
    "extremes": "Extremes fractions",
    "fractions": "Fractions thresholds windows inclusive padded",
    "frame_decibels": "FrameDecibels pixels",
    "heavy_area": "HeavyArea threshold",
    "histogram": "Histogram edges",
    "ice_disagreement": "IceDisagreement threshold area",
    "ice_probability_error": "IceProbabilityError threshold area",
    "ice_under_land": "IceUnderLand land",
    "moments": "Moments",
    "nino_moments": "NinoMoments grid months",
    "rain_histogram": "RainHistogram edges",
    "ranks": "Ranks",
    "ring_power": "RingPower",
    "running_maps": "RunningMaps",
    "scored_frames": "ScoredFrames",
    "scored_steps": "ScoredSteps",
    "several_members": "SeveralMembers",
    "similarity": "Similarity size sigma mean_constant variance_constant padded pixels",
    "totals": "Totals",
    "votes": "Votes thresholds inclusive",
}
SAVED_NAMES = {text.split()[0]: name for name, text in _STATISTICS.items()}
_PIXELS = ["rescale", "clip", "as_bytes"]
_CELLS = ["layout", "cells", "weights", "regions", "region_masks"]
_OPTIONS = {
    "leads": None,
    "per_channel": False,
    "channels": None,
    "denormalize": None,
    "groups": None,
    "bootstrap": 0,
    "seed": 0,
}


def old_setup(setup: Mapping[str, Any], regions: Mapping[Any, Any]) -> str | None:
    """The text of a setup, from `Setup.describe()` and the regions in the order given. None if it could not exist."""
    chosen = chosen_setup(setup)
    if chosen.keys() - {*_CELLS, *_OPTIONS}:
        return None
    layout, regions_text = chosen.get("layout", "BTCHW"), None
    if regions:
        masks, content = [as_tensor(mask, "regions") for mask in regions.values()], hashlib.sha256()
        for mask in masks:
            content.update(mask.double().numpy().tobytes())
        shape = " x ".join(map(str, [len(masks), *masks[0].shape]))
        regions_text = f"Regions(names={_text(list(regions))}, masks=array({shape}, {content.hexdigest()[:12]}))"
    return (
        f"Setup(layout=Layout(preds={layout!r}, target={layout.replace('M', '')!r}), "
        f"cells=Cells(allowed={chosen.get('cells')}, weights={chosen.get('weights')}, regions={regions_text}), "
        f"{', '.join(f'{name}={_text(chosen.get(name, default))}' for name, default in _OPTIONS.items())})"
    )


def old_keys(statistic: Statistic, setup: str) -> Iterator[str]:
    """The keys that version 1 of this statistic may have had."""
    if statistic.saved_name in _STATISTICS:
        name, *settings = _STATISTICS[statistic.saved_name].split()
        classes, choices, write = [name], [settings], _setting_text
    else:
        # A user's own. It may since have been renamed, and have gained settings at the end.
        settings = [field.name for field in dataclasses.fields(statistic) if field.repr]  # type: ignore[arg-type]
        classes, write = [type(statistic).__qualname__, statistic.saved_name], repr  # type: ignore[assignment]
        choices = [settings[:count] for count in range(len(settings) + 1)]
    chosen = chosen_settings(statistic).keys()
    for names in (names for names in choices if chosen <= set(names)):
        for name in classes:
            text = f"({name!r}, {name}({', '.join(f'{n}={write(getattr(statistic, n))}' for n in names)}), {setup})"
            yield f"{name.rpartition('.')[2]}_{hashlib.sha256(text.encode()).hexdigest()[:12]}"


def without_numbers(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A tally's tensors under today's names: "sum.0.cells" becomes "sum.cells"."""
    return {".".join(name.split(".", 2)[::2]): values for name, values in tensors.items()}


def _setting_text(value: Any) -> str:
    if not dataclasses.is_dataclass(value):
        return _text(value)
    # Only `pixels` had settings of its own. One that it has gained since makes a text that matches nothing.
    names = dict.fromkeys([*_PIXELS, *chosen_settings(value)])
    return f"Pixels({', '.join(f'{name}={_text(getattr(value, name))}' for name in names)})"


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"({', '.join(map(_text, value))}{',' if len(value) == 1 else ''})"
    return array_label(value) if isinstance(value, Constant) else repr(value)
