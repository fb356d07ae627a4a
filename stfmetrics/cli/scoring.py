"""`stfmetrics score`: stream the files through one suite for each model."""

import warnings
from collections import Counter
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import torch

from stfmetrics.cli import ranks as job
from stfmetrics.cli.catalogue import Preset
from stfmetrics.cli.inputs import open_sources
from stfmetrics.cli.options import group_table, preset_options
from stfmetrics.cli.output import Run, publish, require_writable
from stfmetrics.cli.request import Request, parse_settings, parse_shard
from stfmetrics.cli.terminal import progress_bar, show_facts
from stfmetrics.core.cells import allowed_cells
from stfmetrics.core.metric import BaseDailyMetric
from stfmetrics.core.settings import keyword_defaults
from stfmetrics.core.suite import Suite
from stfmetrics.files.notes import Notes
from stfmetrics.files.plan import ABSENT
from stfmetrics.files.scaling import require_fractions
from stfmetrics.files.stores import closing_files
from stfmetrics.files.stream import Batch, Sources, Stream, read_ahead
from stfmetrics.measure.arrays import digest, send
from stfmetrics.metrics.correlation import AnomalyCorrelation


def score_files(request: Request) -> None:
    with job.joined() as ranks, closing_files():
        run = _score(request, ranks)
    if ranks.rank == 0:
        publish(run, request.out)


def _score(request: Request, ranks: job.Ranks) -> Run:
    preset, settings, notes = Preset(request.preset.replace("_", "-")), parse_settings(request.settings), Notes()
    shard, device = parse_shard(request.shard), ranks.device(request.device)
    if ranks.rank == 0:
        require_writable(request.out)
    sources, units = open_sources(request, preset, settings, notes)
    plan, names = sources.plan, _start_names(sources)
    options = preset_options(request, preset, settings, sources, notes)
    scorer = Scorer(preset, options, sources, device, group_table(request.group_by, plan), request.block)
    unmasked = allowed_cells(options.get("land_mask"), options.get("mask"))
    allowed = None if unmasked is None else unmasked.numpy()
    if preset.name == "sea-ice" and "denormalize" not in options:
        require_fractions(sources.truth, () if request.forecast_scale else sources.forecasts.values(), allowed)
    starts = job.share(range(len(names)), *shard)
    if not starts:
        raise ValueError(f"--shard {request.shard} gets none of the {len(names)} starts. Use fewer shards.")
    whole = digest(repr(names))
    if len(set(ranks.gather(whole))) > 1:
        raise ValueError("The ranks found different starts. Make sure that every node sees the same files.")
    if ranks.rank == 0:
        show_facts(notes.facts | {"Device": f"{device.type}, {ranks.size} {'ranks' if ranks.size > 1 else 'rank'}"})

    own = job.share(starts, ranks.rank, ranks.size)
    stream = Stream(sources, own, allowed, scorer.needs_whole_samples)
    cells: Counter[str] = Counter()
    with closing(read_ahead(iter(stream))) as batches, progress_bar(len(own), ranks.rank == 0) as advance_to:
        for batch in batches:
            ranks.stop_if_failed()
            scorer.update(batch)
            cells.update(batch.cells)
            advance_to(batch.starts.stop - own.start)
    cells = sum(ranks.gather(cells), Counter())
    if cells["all"] == cells.total() - cells["all"]:
        raise ValueError("No cell is left to score. Check the truth's fill values and flags, --valid-range and --mask.")

    results, cautions = scorer.results()
    return Run(
        results=results,
        units=units,
        lead_unit=plan.lead_unit,
        variable=sources.truth.parts[0].stored.name if sources.truth.parts[0].stored.names else None,
        facts=notes.facts,
        warnings=notes.warnings + cautions,
        starts=names[starts.start : starts.stop],
        plans={whole: len(names)},
        block=request.block,
        absent_frames=int((plan.truth[starts.start : starts.stop] == ABSENT).sum()),
        cells=dict(cells),
    )


def _start_names(sources: Sources) -> list[str]:
    """Text that is the same for a start in every run, so that `merge` knows it again."""
    plan, truth = sources.plan, sources.truth
    if not plan.line.numbered:
        return plan.line.text(plan.starts)
    first_frames = np.where(plan.truth == ABSENT, plan.truth.max(), plan.truth).min(1)
    names = []
    for frame, owner in zip(first_frames, truth.owners(first_frames), strict=True):
        part = truth.parts[owner]
        row = (frame - truth.first_frames[owner]) // part.table_shape[1]
        names.append(f"{Path(*part.stored.path.resolve().parts[-2:])}[{row}]")
    return names


class Scorer:
    """One suite for each model, all fed the same starts and cells."""

    def __init__(
        self,
        preset: Preset,
        options: Mapping[str, Any],
        sources: Sources,
        device: torch.device,
        groups: np.ndarray | None,
        block: int | None,
    ) -> None:
        self._device, self._groups, self._block, self._leads = device, groups, block, len(sources.plan.leads)
        self._has_acc = sources.normals is not None and not sources.as_anomalies
        is_ensemble, sizes = preset.name == "ensemble", {name: one.members for name, one in sources.forecasts.items()}
        # A baseline is an ensemble of equal members, so that its rank histogram has the others' bins.
        self._members = sizes | dict.fromkeys(sources.baselines, max(sizes.values(), default=1) if is_ensemble else 1)
        self._with_members = {name for name, size in self._members.items() if size > 1 or is_ensemble}
        self._suites = {
            name: self._suite(preset, {**options, "layout": "BTMCHW" if name in self._with_members else "BTCHW"})
            for name in self._members
        }
        self._first = next(iter(self._suites.values()))
        if "rank_histogram" in self._first.members and len(set(sizes.values())) > 1:
            raise ValueError(
                f"The ensembles differ in size ({sizes}), so their rank histograms do not compare. Score them in "
                "separate runs, or pass --set only=crps,spread_skill,rmse --set fair=true."
            )

    def _suite(self, preset: Preset, options: Mapping[str, Any]) -> Suite:
        suite = preset.build(**options)
        if self._has_acc:
            common = {name: value for name, value in options.items() if name in keyword_defaults(BaseDailyMetric)}
            per_channel = next(iter(suite.members.values())).setup.per_channel
            suite.add_metrics({"acc": AnomalyCorrelation(**common | {"per_channel": per_channel})})
        return suite

    @property
    def needs_whole_samples(self) -> bool:
        return any(one.span > 1 or one.whole_samples for sweep in self._first.sweeps for one in sweep.keys)

    def update(self, batch: Batch) -> None:
        target = send(batch.target, self._device)
        keywords: dict[str, Any] = {}
        if batch.mask is not None:
            keywords["mask"] = send(batch.mask, self._device)
        if self._has_acc and batch.climatology is not None:
            keywords["climatology"] = send(batch.climatology, self._device)
        if target.shape[1] < self._leads:
            keywords["lead"] = batch.leads.start
        if self._groups is not None:
            keywords["group"] = self._groups[batch.starts, batch.leads]
        if self._block is not None:
            keywords["sample_id"] = np.arange(batch.starts.start, batch.starts.stop) // self._block
        for name, suite in self._suites.items():
            preds = send(batch.forecasts[name], self._device).expand(-1, -1, self._members[name], -1, -1, -1)
            suite.update(preds if name in self._with_members else preds[:, :, 0], target, **keywords)

    def results(self) -> tuple[dict[str, Any], list[str]]:
        """Each model's result over all ranks, and the warnings about them."""
        results, cautions = {}, []
        for name, suite in self._suites.items():
            with warnings.catch_warnings(record=True, action="always") as caught:
                results[name] = suite.result()
            for message in (str(warning.message) for warning in caught):
                fix = " --skip-missing leaves out cells that a forecast lacks." if "NaN or infinite" in message else ""
                cautions.append(f"{name}: {message}{fix}")
        return results, cautions
