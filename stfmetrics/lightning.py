"""Scoring inside a Lightning run."""

import itertools
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, cast

import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils.data import DistributedSampler, RandomSampler

from stfmetrics._extras import require_extra
from stfmetrics.core import options as check
from stfmetrics.core.metric import BaseDailyMetric
from stfmetrics.core.options import Label
from stfmetrics.core.suite import Suite
from stfmetrics.measure.arrays import as_tensor
from stfmetrics.results.result import Result

with require_extra("lightning"):
    from lightning.pytorch import Callback, LightningModule, Trainer
    from lightning.pytorch.utilities import CombinedLoader

_Stream = tuple[int | None, str | None]
"""What is scored apart: a dataloader's index if there are several, and a forecast's name if it has one."""


@dataclass
class _Cursor:
    """Where this rank's current batch lies in one dataloader's data set."""

    batch_size: int | None
    #: Why a sample's position in the data set is unknown, if it is.
    disorder: str | None
    rank: int = 0
    ranks: int = 1
    #: How many samples this rank draws, and how many of them come before those that pad it to the others' length.
    drawn: int | None = None
    real: int | None = None
    #: This rank's samples before the batch, and those in it.
    start: int = 0
    samples: int = 0

    @classmethod
    def of(cls, loader: Any, world_size: int) -> "_Cursor":
        batches = loader if getattr(loader, "batch_sampler", None) is None else loader.batch_sampler
        sampler, size = getattr(batches, "sampler", None), getattr(batches, "batch_size", None)
        shuffles = isinstance(sampler, RandomSampler) or getattr(sampler, "shuffle", False)
        disorder = "the dataloader shuffles" if shuffles else None
        if not isinstance(sampler, DistributedSampler):
            return cls(size, "no DistributedSampler shares out the data" if world_size > 1 else disorder)
        dataset: Any = sampler.dataset
        real = len(range(sampler.rank, len(dataset), sampler.num_replicas))
        return cls(size, disorder, sampler.rank, sampler.num_replicas, len(sampler), real)

    def positions(self) -> Tensor:
        if self.disorder:
            raise ValueError(
                f"`block=` cannot number the samples, because {self.disorder}. Return `sample_id` from the step."
            )
        self._require_whole_batch()
        return torch.arange(self.start, self.start + self.samples, device="cpu") * self.ranks + self.rank

    def samples_before_repeats(self) -> int | None:
        """None for a batch with no repeated sample."""
        if self.real is None or self.drawn is None or self.real >= self.drawn:
            return None
        if self.start + (self.batch_size or self.samples) <= self.real:
            return None
        self._require_whole_batch()
        return self.real - self.start

    def _require_whole_batch(self) -> None:
        if self.batch_size is None:
            return
        size = self.batch_size if self.drawn is None else min(self.batch_size, self.drawn - self.start)
        if self.samples > size or (self.samples < size and self.drawn is not None):
            raise ValueError(
                f"The batch has {size} samples, but `target` has {self.samples}, so the callback cannot tell which "
                "they are. Score each batch whole, with its samples along the B axis of `layout=`."
            )

    def advance(self) -> None:
        self.start, self.samples = self.start + (self.batch_size or self.samples), 0


class ScoreCallback(Callback):
    """Scores what `validation_step` and `test_step` return, and logs `val/<key>` and `val/<key>/lead_<n>`.

    A step returns `{"preds": ..., "target": ...}` with any keywords of `update`, or calls this callback's `update`.
    `preds` may be a dict of name to forecast. Samples that `DistributedSampler` repeats are dropped.

    Args:
        metric: A suite or a single metric. It is a template, and stays as it is.
        log_leads: The leads to log, counted from 1. All by default.
        block: For `bootstrap=`, the count of consecutive samples that share a `sample_id`.
    """

    def __init__(
        self, metric: Suite | BaseDailyMetric, *, log_leads: Iterable[int] | None = None, block: int | None = None
    ) -> None:
        if not isinstance(metric, Suite | BaseDailyMetric):
            raise ValueError(f"ScoreCallback takes a stfmetrics metric or a Suite, not a {type(metric).__name__}.")
        members = list(metric.members.values()) if isinstance(metric, Suite) else [metric]
        self._needs_ids = any(member.setup.bootstrap for member in members)
        if block is not None and not self._needs_ids:
            raise ValueError("`block=` numbers the samples for a bootstrap. Build the metric with `bootstrap=1000`.")
        if not isinstance(log_leads, Iterable | None):
            raise ValueError(f"`log_leads` must be a list of leads, such as [1, 6], not {log_leads!r}.")
        self.metric = metric
        self.log_leads = None if log_leads is None else {check.count(lead, "log_leads") for lead in log_leads}
        self.block = None if block is None else check.count(block, "block")
        #: The last epoch's results by forecast name ("model" if it has none), then any "/dataloader_idx_<i>".
        self.results: dict[str, Result] = {}
        self._layout = members[0].setup.layout
        self._running: dict[_Stream, Suite | BaseDailyMetric] = {}
        self._cursors: dict[int | None, _Cursor] = {}
        self._loader: int | None = None
        self._cursor: _Cursor | None = None
        self._warned_of_precision = False

    @property
    def result(self) -> Result:
        """The last epoch's result, where there is one forecast and one dataloader."""
        if not self.results:
            raise ValueError("There is no result yet. Run `trainer.fit`, `validate` or `test` first.")
        if len(self.results) > 1:
            raise ValueError(f"There are several results. Pick one from `results`: {', '.join(self.results)}.")
        return next(iter(self.results.values()))

    def update(self, preds: Any, target: Any, **keywords: Any) -> None:
        """Score the current batch from inside a step: all its leads, or with `lead=k` some of them."""
        if (cursor := self._cursor) is None:
            raise ValueError(
                "Call `update` inside `validation_step` or `test_step`, with this callback in `Trainer(callbacks=...)`."
            )
        target = as_tensor(target, "target")
        cursor.samples = self._layout.view(target, "target").shape[0]
        if target.dtype in (torch.float16, torch.bfloat16) and not self._warned_of_precision:
            self._warned_of_precision = True
            warnings.warn(
                f"The target is {target.dtype}, so the scores are against a rounded truth. The 'bf16-true' and "
                "'16-true' precisions cast every batch. Use a '-mixed' precision to score against the full truth.",
                stacklevel=2,
            )
        if self._needs_ids and keywords.get("sample_id") is None:
            if self.block is None:
                raise ValueError(
                    "`bootstrap=` needs ids. Give the callback `block=`, or return `sample_id` from the step."
                )
            keywords["sample_id"] = cursor.positions() // self.block
        if (real := cursor.samples_before_repeats()) is not None:
            keywords["sample_weight"] = self._without_repeats(keywords.get("sample_weight"), cursor.samples, real)
        for name, forecast in preds.items() if isinstance(preds, Mapping) else [(None, preds)]:
            self._metric_for((self._loader, None if name is None else str(name))).update(forecast, target, **keywords)

    def _without_repeats(self, given: Any, samples: int, real: int) -> Tensor:
        weight = torch.ones(samples, device="cpu") if given is None else as_tensor(given, "sample_weight")
        shape = [samples if axis == "B" else 1 for axis in self._layout.target] if weight.ndim > 1 else [samples]
        return weight * (torch.arange(samples, device=weight.device) < real).view(shape)

    def _metric_for(self, stream: _Stream) -> Suite | BaseDailyMetric:
        if stream not in self._running:
            self._running[stream] = cast(Suite | BaseDailyMetric, self.metric.clone())
            self._running[stream].reset()
        return self._running[stream]

    def on_validation_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._running, self._cursors = {}, {}

    def on_validation_batch_start(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int | None = None,
    ) -> None:
        # Lightning passes an index only when it runs several dataloaders in turn.
        if dataloader_idx not in self._cursors:
            loaders = CombinedLoader(trainer.test_dataloaders if trainer.testing else trainer.val_dataloaders).flattened
            self._cursors[dataloader_idx] = _Cursor.of(loaders[dataloader_idx or 0], trainer.world_size)
        self._loader, self._cursor = dataloader_idx, self._cursors[dataloader_idx]

    def on_validation_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any, **__: Any
    ) -> None:
        if isinstance(outputs, Mapping) and ("preds" in outputs or "target" in outputs):
            if "preds" not in outputs or "target" not in outputs:
                raise ValueError(f"The step must return both 'preds' and 'target', but it returned {list(outputs)}.")
            self.update(**{name: value for name, value in outputs.items() if name != "loss"})
        self._cursors[self._loader].advance()
        self._cursor = None

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        streams = _streams_of_every_rank(list(self._running), trainer.world_size)
        if not streams:
            warnings.warn("Nothing was scored. Return {'preds': ..., 'target': ...} from the step.", stacklevel=2)
        if not trainer.sanity_checking:
            self.results = {}
            for loader, name in streams:
                result = self._metric_for((loader, name)).result()
                prefix = ("test/" if trainer.testing else "val/") + ("" if name is None else f"{name}/")
                suffix = "" if loader is None else f"/dataloader_idx_{loader}"
                self.results[("model" if name is None else name) + suffix] = result
                values = {prefix + key + suffix: value for key, value in self._scalars(result)}
                # Every rank has the same values. Lightning warns unless it syncs them, and their maximum is exact.
                pl_module.log_dict(values, sync_dist=True, reduce_fx="max", add_dataloader_idx=False)
        self._running = {}

    on_test_epoch_start = on_validation_epoch_start
    on_test_batch_start = on_validation_batch_start
    on_test_batch_end = on_validation_batch_end
    on_test_epoch_end = on_validation_epoch_end

    def _scalars(self, result: Result) -> Iterator[tuple[str, float]]:
        for key, score in result.scores.items():
            parts = [
                [_name_part(axis, label) for label in labels] for axis, labels in score.axes.items() if axis != "lead"
            ]
            places = ["".join(place) for place in itertools.product(*parts)]
            by_name = {key: score.overall}
            # A spectrum for each lead would be thousands of values.
            if "lead" in score.axes and not score.is_curve:
                for lead, values in enumerate(score.per_lead, 1 + result.metrics[key].skipped_labels):
                    if self.log_leads is None or lead in self.log_leads:
                        by_name[f"{key}/lead_{lead}"] = values
            for name, values in by_name.items():
                yield from zip((name + place for place in places), values.flatten().tolist(), strict=True)


def _name_part(axis: str, label: Label) -> str:
    if isinstance(label, str):
        return f"/{label}"
    return f"/{axis}_{label:g}" if isinstance(label, float) else f"/{axis}_{label}"


def _streams_of_every_rank(own: list[_Stream], world_size: int) -> list[_Stream]:
    """In one order on all ranks, since a rank that had no batch of a stream must still join its sync."""
    if world_size == 1:
        return own
    gathered: list[Any] = [None] * world_size
    dist.all_gather_object(gathered, own)
    return list(dict.fromkeys(itertools.chain(*gathered)))
