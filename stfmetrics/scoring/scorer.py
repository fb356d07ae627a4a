"""Streams the aligned inputs through one set of scores for each model."""

import itertools
import os
import warnings
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch

from stfmetrics.core.metric import BaseDailyMetric
from stfmetrics.core.settings import keyword_defaults
from stfmetrics.core.suite import Suite
from stfmetrics.files.formats import Opener
from stfmetrics.files.notes import Notes
from stfmetrics.files.overlays import Overlays
from stfmetrics.files.scaling import Possible, require_fraction
from stfmetrics.files.schedule import ABSENT
from stfmetrics.files.stream import Portion, Stream, read_ahead
from stfmetrics.measure.arrays import as_tensor, digest
from stfmetrics.measure.statistic import Field
from stfmetrics.metrics.correlation import AnomalyCorrelation
from stfmetrics.results.result import Result
from stfmetrics.scoring.assembly import Assembly, assemble
from stfmetrics.scoring.cell_maps import add_maps, coordinates, explaining_size
from stfmetrics.scoring.example import Example
from stfmetrics.scoring.identity import fingerprints
from stfmetrics.scoring.keywords import group_table, require_consistent, score_keywords
from stfmetrics.scoring.needs import Recipe, members_of
from stfmetrics.scoring.request import Request
from stfmetrics.scoring.run import Run, require_writable
from stfmetrics.scoring.team import Team, share


def score_request(request: Request, team: Team, notes: Notes | None = None) -> Run:
    # netCDF locks an open file against writing, so every file is closed on the way out.
    with ExitStack() as cleanup:
        return _score(request, team, notes or Notes(), cleanup)


def _score(request: Request, team: Team, notes: Notes, cleanup: ExitStack) -> Run:
    recipe, shard, device = Recipe(request.preset, request.settings or {}), request.shard_of, _device(request.device)
    require_consistent(request, recipe)
    if request.out is not None and team.rank == 0:
        require_writable(request.out)
    opener = Opener(cleanup)
    parts = assemble(request, recipe, opener, cleanup, notes)
    aligned, schedule = parts.aligned, parts.aligned.schedule
    options = score_keywords(request, recipe, parts, Overlays(opener, parts.domain), notes)
    scorer = Scorer(recipe, options, parts, request)
    allowed = _allowed_cells(recipe.chosen | options, parts.domain.shape)
    if "denormalize" not in recipe.chosen and request.valid_range != "ignore":
        aligned.truth.checks = [Possible(one.scale, one.preset_units, allowed) for one in parts.quantities]
        for one in (one for one in parts.quantities if one.preset_units == "1" and not one.factor):
            for source in one.forecasts.values():
                require_fraction(source, allowed)
    starts = share(range(len(schedule.starts)), *shard)
    if not starts:
        raise ValueError(f"--shard {request.shard} gets none of the {len(schedule.starts)} starts. Use fewer shards.")
    whole = digest(repr(schedule.starts))
    if len(set(team.gather(whole))) > 1:
        raise ValueError("The ranks found different starts. Make sure that every node sees the same files.")
    is_kept = request.out is not None and team.rank == 0
    inputs = {role: fingerprints(sources, opener) for role, sources in parts.sources.items() if is_kept}
    notes.announce(notes.facts | {"Device": f"{device.type}, {team.size} {'ranks' if team.size > 1 else 'rank'}"})

    own_starts = share(starts, team.rank, team.size)
    stream = Stream(aligned, own_starts, device, allowed, scorer.needs_whole_samples)
    cells: Counter[str] = Counter()
    example = None
    if is_kept and own_starts and parts.domain.reference.dims:
        example = Example(parts, own_starts, recipe.chosen | options, scorer.selected, allowed)
    with closing(read_ahead(iter(stream))) as portions:
        for _, portion in zip(notes.track(stream.cuts, "Scoring batches"), portions, strict=True):
            team.stop_if_failed()
            scorer.update(portion)
            cells.update(portion.cells)
            if example is not None:
                example.keep_from(portion)
    cells = sum(team.gather(cells), Counter())
    if cells["all"] == cells.total() - cells["all"]:
        raise ValueError("No cell is left to score. Check the truth's fill values and flags, --valid-range and --mask.")

    results, cautions = scorer.results(team)
    named = {role: sources for role, sources in parts.sources.items() if sources[0].sample.has_axis_names}
    variables = {f"the variable of {role}": ",".join(x.sample.name for x in own) for role, own in named.items()}
    return Run(
        results=results,
        units=parts.shared_units,
        lead_unit=schedule.lead_unit,
        variable=variables.get("the variable of the truth"),
        facts=notes.facts,
        warnings=notes.warnings + cautions,
        starts=schedule.starts[starts.start : starts.stop],
        plans={whole: len(schedule.starts)},
        block=request.block,
        absent_frames=int((schedule.truth[starts.start : starts.stop] == ABSENT).sum()),
        cells=dict(cells),
        options=request.record() | variables | {"the scored cells": parts.domain.fingerprint},
        inputs=inputs,
        example=None if example is None else example.array(),
    )


def _device(name: str | None) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise ValueError("--device is cuda, but PyTorch finds no GPU. Pass --device cpu.")
    if name == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    if "LOCAL_RANK" in os.environ:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    return torch.device("cuda", torch.cuda.current_device())


def _allowed_cells(options: Mapping[str, Any], shape: tuple[int, ...]) -> np.ndarray | None:
    """True where neither mask excludes a cell."""
    kept = []
    for key, scored in (("mask", 1), ("land_mask", 0)):
        if options.get(key) is not None:
            kept.append(as_tensor(options[key], key).numpy() == scored)
            if kept[-1].shape != shape:
                raise ValueError(f"The scores' {key} has shape {kept[-1].shape}, and the scored cells have {shape}.")
    return np.logical_and.reduce(kept) if kept else None


class Scorer:
    """One set of scores for each model, all fed the same starts and cells."""

    def __init__(self, recipe: Recipe, options: Mapping[str, Any], parts: Assembly, request: Request) -> None:
        aligned, self._parts, self._with_maps = parts.aligned, parts, request.maps
        self._groups, self._block = group_table(request.group_by, aligned.schedule), request.block
        self._leads = len(aligned.schedule.leads)
        self._has_acc = aligned.normals is not None and not aligned.as_anomalies
        sizes = {name: one.members for name, one in aligned.forecasts.items()}
        # A baseline is an ensemble of equal members, so that its rank histogram has the others' bins.
        most = max(sizes.values(), default=1) if recipe.is_ensemble else 1
        self._members = sizes | dict.fromkeys(aligned.baselines, most)
        if recipe.adapts_to_members and max(sizes.values(), default=1) > 1:
            # Beside an ensemble every model has its scores, and two equal members are the fewest that they take.
            self._members = {name: max(size, 2) for name, size in self._members.items()}
        self._with_members = {name for name, size in self._members.items() if size > 1 or recipe.is_ensemble}
        cells = "P" if parts.domain.reference.is_points else "HW"
        self._scores = {
            name: self._build(recipe, {**options, "layout": f"BT{'M' * (name in self._with_members)}C{cells}"})
            for name in self._members
        }
        self._first = members_of(next(iter(self._scores.values())))
        self._may_drop, self._cautions = (
            bool(recipe.name) and "only" not in recipe.chosen and len(self._first) > 2,
            list[str](),
        )
        #: The first model that was seen to lack members.
        self.with_absent_members: str | None = None

    def _build(self, recipe: Recipe, options: Mapping[str, Any]) -> Suite | BaseDailyMetric:
        try:
            scores = recipe.build(options)
        except ValueError as error:
            if "not points" not in str(error):
                raise
            cause = f"The cells are points, and {str(error).split()[0]} needs a grid"
            raise ValueError(f"{cause}. Choose the other scores, as with --set only=mae,rmse.") from None
        members = list(members_of(scores).values())
        if self._has_acc and not any(isinstance(member, AnomalyCorrelation) for member in members):
            common = {key: x for key, x in members[0].given_options.items() if key in keyword_defaults(BaseDailyMetric)}
            scores = scores if isinstance(scores, Suite) else Suite([scores])
            if scores.preset.get("protocol") == "weatherbench2" and not common.get("per_cell"):
                common["average"] = "frames"
            scores.add_metrics({"acc": AnomalyCorrelation(**common)})
        for key, member in members_of(scores).items():
            if not self._has_acc and Field("climatology") in member.statistic.fields:
                raise ValueError(f"{key or 'This score'} is taken from anomalies. Pass --climatology FILE.")
        if self._with_maps:
            scores = scores if isinstance(scores, Suite) else Suite([scores])
            add_maps(scores)
        return scores

    def _allow_absent_members(self, model: str) -> None:
        """Drop the scores that have a bin for each member, unless they were asked for by name."""
        if self.with_absent_members is not None:
            return
        self.with_absent_members, cause = model, f"Some members of {model} are absent at some starts"
        fixed = [key for key, x in self._first.items() if x.statistic.uses_members and not x.statistic.least_members]
        if fixed and not self._may_drop:
            raise ValueError(f"{cause}, and {fixed[0] or 'this score'} needs them all. Leave it out.")
        for scores, key in itertools.product(self._scores.values(), fixed):
            del cast(Suite, scores)[key]
            self._cautions.append(f"{cause}, so {key} is left out. For shards, leave it out of each with --set only.")

    @property
    def selected(self) -> list[int] | None:
        """The positions of the channels that any score takes, or None for all."""
        chosen = [member.setup.select for member in self._first.values()]
        return sorted({position for own in chosen for position in own or ()}) if all(chosen) else None

    @property
    def needs_whole_samples(self) -> bool:
        statistics = [one for member in self._first.values() for one in member.statistic_set.keys]
        return any(one.span > 1 or one.reads_history for one in statistics)

    def update(self, portion: Portion) -> None:
        keywords: dict[str, Any] = {}
        if portion.mask is not None:
            keywords["mask"] = portion.mask
        if self._has_acc:
            keywords["climatology"] = portion.climatology
        if portion.target.shape[1] < self._leads:
            keywords["lead"] = portion.leads.start
        if self._groups is not None:
            keywords["group"] = self._groups[portion.starts, portion.leads]
        if self._block is not None:
            keywords["sample_id"] = np.arange(portion.starts.start, portion.starts.stop) // self._block
        for name, scores in self._scores.items():
            preds, own = portion.forecasts[name], dict[str, Any]()
            if name in portion.members:
                self._allow_absent_members(name)
                own["member_mask"] = portion.members[name]
            preds = preds.expand(-1, -1, self._members[name], *preds.shape[3:])
            with explaining_size():
                scores.update(
                    preds if name in self._with_members else preds[:, :, 0], portion.target, **keywords, **own
                )

    def results(self, team: Team) -> tuple[dict[str, Result], list[str]]:
        """Each model's result over all ranks, and the warnings about them."""
        for model in filter(None, team.gather(self.with_absent_members)):
            self._allow_absent_members(model)
        results, cautions = {}, list(dict.fromkeys(self._cautions))
        for name, scores in self._scores.items():
            with warnings.catch_warnings(record=True, action="always") as caught:
                results[name] = self._located(scores.result())
            for message in (str(warning.message) for warning in caught):
                fix = " --skip-missing leaves out cells that a forecast lacks." if "NaN or infinite" in message else ""
                cautions.append(f"{name}: {message}{fix}")
        return results, cautions

    def _located(self, result: Result) -> Result:
        schedule, coords = self._parts.aligned.schedule, {}
        if schedule.lead_unit:
            coords["lead"] = {"dims": ["lead"], "data": schedule.leads, "attrs": {"units": schedule.lead_unit}}
        if any(score.is_map for score in result.scores.values()):
            coords |= coordinates(self._parts.domain)
        return replace(result, coords=coords)
