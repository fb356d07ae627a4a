"""GRIB, through cfgrib, as a list of frames that each have a start, a valid time and perhaps a period.

cfgrib's own cube of starts by steps would invent the frames that a file lacks, keep only the first of two messages that
end at the same step, and drop the start of each period.
"""

from collections import Counter
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import pandas as pd
import xarray as xr

from stfmetrics._extras import require_extra
from stfmetrics.files.location import split_names
from stfmetrics.files.stored import Refusal, Stored, on_demand

# Messages that agree in these are one variable. The first three go into its name where two would share one.
_VARIABLE_KEYS = ("cfVarName", "typeOfLevel", "stepType", "paramId", "md5GridSection")
# They tell apart the parameters that ecCodes does not know, whose `paramId` is 0.
_PARAMETER_KEYS = ("discipline", "parameterCategory", "parameterNumber", "indicatorOfParameter")
_TIMES = ["start", "begin", "end"]
# A grid's latitudes and longitudes can take megabytes, so all its variables in all files share one copy.
_degrees: WeakValueDictionary[tuple[str, str], np.ndarray] = WeakValueDictionary()


def open_grib(local: str, path: str, wanted: str | None) -> list[Stored]:
    with require_extra("grib"):
        import cfgrib

    stream = cfgrib.FileStream(local, errors="raise")
    groups: dict[tuple[Any, ...], list[tuple[Any, ...]]] = {}
    for offset, message in stream.items():
        key = tuple(message[name] for name in _VARIABLE_KEYS)
        key += () if message["paramId"] else tuple(map(message.get, _PARAMETER_KEYS))
        place = (message.get("number", 0), message.get("level:float", 0.0))
        groups.setdefault(key, []).append((offset, *place, *_times(message)))
    names = _names(list(groups))
    chosen = split_names(wanted) if wanted and set(split_names(wanted)) <= set(names) else names
    return [
        _variable(stream, path, name, pd.DataFrame(rows, columns=["offset", "member", "level", *_TIMES]))
        for name, rows in zip(names, groups.values(), strict=True)
        if name in chosen
    ]


def _names(keys: list[tuple[Any, ...]]) -> list[str]:
    counts = Counter(key[:length] for key in keys for length in (1, 2, 3))
    lengths = [next((length for length in (1, 2, 3) if counts[key[:length]] == 1), 0) for key in keys]
    return [
        "_".join(key[:length]) or f"{key[0]}_{number}"
        for number, (key, length) in enumerate(zip(keys, lengths, strict=True), 1)
    ]


def _times(message: Any) -> tuple[np.datetime64, ...]:
    """The start of the forecast, and the two ends of the period."""
    from cfgrib.cfmessage import from_grib_date_time

    start = np.datetime64(from_grib_date_time(message), "s")
    # A seasonal forecast names the month that it averages, and a monthly mean of analyses has it as its date.
    if (month := message.get("verifyingMonth")) or message.get("stream") == "moda":
        first = np.datetime64(f"{month // 100:04}-{month % 100:02}") if month else start.astype("M8[M]")
        return start, first.astype("M8[s]"), (first + 1).astype("M8[s]")
    end = np.datetime64(from_grib_date_time(message, "validityDate", "validityTime"), "s")
    first_step, last_step = message["startStep:int"], message["endStep:int"]
    return start, (start + (end - start) * first_step // last_step if last_step else end), end


def _variable(stream: Any, path: str, name: str, messages: pd.DataFrame) -> Stored:
    import cfgrib
    from cfgrib.dataset import get_values_in_order

    if messages.duplicated(["member", "level", *_TIMES]).any():
        raise Refusal(
            f"{path} has duplicate times: two messages of {name} have the same times, level and member. "
            "Keep one of each, as with grib_copy."
        )
    first = stream[messages.offset[0]]
    if first["gridType"] == "sh" or first.get("jPointsAreConsecutive"):
        form = "spherical harmonics" if first["gridType"] == "sh" else "stored column by column"
        raise Refusal(f"{path}:{name} is {form}, which cfgrib does not read as a grid. Convert it to a regular grid.")
    described = cfgrib.open_fieldset([first], errors="raise").variables
    (sample,) = (one for one in described.values() if "GRIB_paramId" in one.attributes)
    cells, grid = sample.dimensions, sample.data.shape

    frames = messages[_TIMES].drop_duplicates()
    members = np.unique(messages.member)
    level_of, levels = messages.level.factorize()
    frame_of = messages.groupby(_TIMES, sort=False).ngroup().to_numpy()
    # A lagged ensemble numbers its members on from start to start. Each start's go side by side.
    member_of = messages.groupby("start").member.rank("dense").to_numpy(int) - 1
    offsets = np.full((len(frames), member_of.max() + 1, len(levels)), None)
    offsets[frame_of, member_of, level_of] = messages.offset.to_numpy()

    def fetch(key: tuple[Any, ...]) -> np.ndarray:
        chosen = offsets[key[:3]]
        values = np.empty((*chosen.shape, *grid), np.float32)
        for place, offset in np.ndenumerate(chosen):
            values[place] = np.nan if offset is None else get_values_in_order(stream[offset], grid).reshape(grid)
        return values[(..., *key[3:])]

    others = {
        role: xr.Variable(
            one.dimensions, _degrees.setdefault((first["md5GridSection"], role), one.data), one.attributes
        )
        for role, one in described.items()
        if role in ("latitude", "longitude")
    }
    if "longitude" in cells and first.get("iScansNegatively"):
        # cfgrib sorts these longitudes, and leaves the values as they are.
        others["longitude"] = others["longitude"].copy(data=np.array(first["longitudes"][: grid[1]]))
    others |= {
        "init_time": xr.Variable("frame", frames.start.to_numpy()),
        "valid_time": xr.Variable("frame", frames.end.to_numpy(), {"bounds": "period"}),
        "period": xr.Variable(("frame", "ends"), frames[["begin", "end"]].to_numpy()),
        "member": xr.Variable("member", members[: offsets.shape[1]]),
    }
    if len(levels) > 1 or first["typeOfLevel"].startswith("isobaric"):
        others["level"] = xr.Variable("level", levels.to_numpy())
    attrs = {key: value for key, value in sample.attributes.items() if not key.startswith("GRIB_")}
    attrs["missing_value"] = first["missingValue"]
    shape = (*offsets.shape, *grid)
    return Stored(path, name, on_demand(("frame", "member", "level", *cells), shape, "f4", fetch, attrs), others)
