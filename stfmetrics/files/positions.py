"""Timelines for files that have no coordinates to align by."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from stfmetrics.files import clock
from stfmetrics.files.field import Field, Part
from stfmetrics.files.timeline import LABELS, NUMBERS, Timeline, join, lead_ticks


def series_by_position(fields: Sequence[Field]) -> list[Timeline]:
    """Each field as a plain series, with a gap after each file so that no sample spans two."""
    lines = []
    for field in fields:
        if any(part.table_dims[1] is not None for part in field.parts):
            raise ValueError(f"--clip cuts a plain series, but {field.location} already has samples. Leave it out.")
        if not np.array_equal(field.first_frames, fields[0].first_frames):
            raise _counts_differ(fields[0], field, "frames", fields[0].first_frames[-1], field.first_frames[-1])
        frames = np.arange(field.first_frames[-1])
        gaps = field.owners(frames)
        lines.append(Timeline(frames, None, None, (frames + gaps) * clock.TICKS, NUMBERS, numbered=True))
    return lines


def samples_by_position(fields: Sequence[Field], lead_unit: str | None) -> list[Timeline]:
    """Samples numbered through the files. Leads keep their coordinates if every field has them."""
    labelled = all(_lead_coordinate(part) for field in fields for part in field.parts)
    lines, counts = [], []
    for field in fields:
        parts, count = [], 0
        for part in field.parts:
            samples, leads = part.grid.size("B"), part.grid.size("T")
            line = Timeline(
                np.arange(samples * leads), None, None, None, LABELS, numbered=True, numbered_leads=not labelled
            )
            ticks = np.arange(1, leads + 1) * clock.TICKS
            if labelled:
                ticks, line = lead_ticks(part.stored, part.stored.decoded(_lead_coordinate(part)), lead_unit, line)
            starts = (count + np.arange(samples)) * clock.TICKS
            parts.append(replace(line, start=starts.repeat(leads), lead=np.tile(ticks, samples), match="exact"))
            count += samples
        lines.append(join(parts, field.first_frames[:-1], str(field.location)))
        counts.append(count)
        if count != counts[0]:
            raise _counts_differ(fields[0], field, "samples", counts[0], count)
    return lines


def _lead_coordinate(part: Part) -> str:
    names = (part.axes.coordinates.get(role, "") for role in ("lead", "valid"))
    along = (part.axes.dims.get("T"),)
    return next((name for name in names if name and part.stored.neighbours[name].dims == along), "")


def _counts_differ(truth: Field, forecast: Field, what: str, expected: int, found: int) -> ValueError:
    return ValueError(
        f"{forecast.location} has {found} {what} and {truth.location} has {expected}. Files without times are paired "
        "by position, so they must match file for file. Check --layout and --truth-layout."
    )
