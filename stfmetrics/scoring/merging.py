"""`stfmetrics merge`: one run from several that scored different starts."""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from stfmetrics.core.settings import require_same
from stfmetrics.files.location import natural_order
from stfmetrics.results.combine import merge
from stfmetrics.scoring.identity import are_same
from stfmetrics.scoring.run import Run, load_run


def merge_runs(folders: Sequence[Path], partial: bool) -> Run:
    runs = [load_run(folder) for folder in folders]
    first, owners = runs[0], dict[str, Path]()
    for folder, run in zip(folders, runs, strict=True):
        if set(run.results) != set(first.results):
            raise ValueError(
                f"{folders[0]} scored {', '.join(first.results)}, and {folder} scored {', '.join(run.results)}. "
                "Give each model the same name in every job, as in unet=forecast.nc."
            )
        require_same(_settings(first), _settings(run), f"{folders[0]} and {folder}")
        if twice := [start for start in run.starts if start in owners]:
            raise ValueError(
                f"{len(twice)} starts would count twice: {twice[0]} is in both {owners[twice[0]]} and {folder}. "
                "Leave out one of the folders, or give each job its own --shard I/N."
            )
        owners |= dict.fromkeys(run.starts, folder)
    described = [(folder, run) for folder, run in zip(folders, runs, strict=True) if run.options is not None]
    inputs = _require_same_work(described)
    plans = {name: count for run in runs for name, count in run.plans.items()}
    if first.block and len(plans) > 1:
        raise ValueError(
            "These jobs numbered their bootstrap blocks apart, so the intervals would be wrong. "
            "Give every job all the files, and split the starts with --shard I/N."
        )
    cautions = list(dict.fromkeys(text for run in runs for text in run.warnings))
    if len(described) < len(runs):
        cautions.append("A job from version 0.1 does not record its options and files, so those were not compared.")
    if (missing := sum(plans.values()) - len(owners)) > 0 and not partial:
        raise ValueError(
            f"{missing} of {sum(plans.values())} starts are in none of the folders, so a shard is missing. "
            "Run it, or pass --partial."
        )
    # The jobs have recorded these warnings already.
    with warnings.catch_warnings(action="ignore"):
        results = {name: merge(run.results[name] for run in runs) for name in first.results}
    headings = dict.fromkeys(heading for run in runs for heading in run.facts)
    return replace(
        first,
        results=results,
        facts={one: " | ".join(dict.fromkeys(run.facts[one] for run in runs if one in run.facts)) for one in headings},
        warnings=list(dict.fromkeys(cautions)),
        starts=sorted(owners, key=natural_order),
        plans=plans,
        absent_frames=sum(run.absent_frames for run in runs),
        cells=dict(sum((Counter(run.cells) for run in runs), Counter())),
        options=described[0][1].options if described else None,
        inputs=inputs,
        example=next((run.example for run in runs if run.example is not None), None),
    )


def _settings(run: Run) -> dict[str, object]:
    own = {"units": run.units, "lead unit": run.lead_unit, "variable": run.variable, "--block": run.block}
    return own | {f"model {name}": result.settings for name, result in run.results.items()}


def _require_same_work(runs: Sequence[tuple[Path, Run]]) -> dict[str, dict[str, Any]]:
    """Refuse jobs whose options differ, or whose files do. It returns the files of them all."""
    inputs: dict[str, dict[str, Any]] = {}
    shards = [(folder, run) for folder, run in runs if run.is_shard]
    for folder, run in runs:
        ours, theirs = runs[0][1].options or {}, run.options or {}
        for name in ours | theirs:
            if ours.get(name) != theirs.get(name):
                values = ["not given" if value in (None, []) else value for value in (ours.get(name), theirs.get(name))]
                raise ValueError(
                    f"{runs[0][0]} and {folder} differ in {name}: {values[0]} against {values[1]}. "
                    "Give every job the same options."
                )
        for role, files in run.inputs.items():
            known = inputs.setdefault(role, {})
            for path, fingerprint in files.items():
                if not are_same(known.get(path, fingerprint), fingerprint):
                    raise ValueError(f"{path} changed between {folder} and another job. Run the earlier one again.")
            first = list(shards[0][1].inputs.get(role, {}).values()) if run.is_shard else list(files.values())
            if len(first) != len(files) or not all(map(are_same, first, files.values())):
                raise ValueError(
                    f"{shards[0][0]} and {folder} are shards, and read different files for {role}. Shards need the "
                    "very same files, and a copy of a large one must keep its time of change, as with `cp -p`."
                )
            # A later shard's files are the first one's, perhaps at other paths.
            known |= {} if run.is_shard and run is not shards[0][1] else files
    return inputs
