"""The callback that scores what validation and test steps return."""

import itertools
import warnings
from collections.abc import Container, Iterable, Mapping
from typing import Any, cast

import torch
import torch.distributed as dist
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from stfmetrics._extras import require_extra
from stfmetrics.core import options as check
from stfmetrics.core.metric import BaseDailyMetric
from stfmetrics.core.migration import by_key
from stfmetrics.core.suite import Suite
from stfmetrics.lightning import handover
from stfmetrics.lightning.cursor import Cursor, cursor_for
from stfmetrics.lightning.figures import figure_senders, log_figures
from stfmetrics.lightning.logged import Patterns, hand_to_lightning, scalars
from stfmetrics.lightning.precision import Originals
from stfmetrics.measure.arrays import as_tensor
from stfmetrics.results.result import Result

_Stream = tuple[int | None, str | None]
"""What is scored apart: a dataloader's index if there are several, and a forecast's name if it has one."""


class ScoreCallback(Callback):
    """Scores what `validation_step` and `test_step` return, and logs `val/<key>` and `val/<key>/lead_<n>`.

    A step returns `{"preds": ..., "target": ...}` with any keywords of `update`, or calls this callback's `update`.
    `preds` may be a dict of name to forecast, where one without members is scored as an ensemble of equal ones.
    Samples that `DistributedSampler` repeats are dropped.

    Args:
        metric: A suite or a single metric. It is a template, and stays as it is.
        log: Patterns for the names to log, such as `["rmse/*/z500", "acc/*"]`. All by default.
        log_leads: The leads to log, counted from 1. All by default.
        prefix: What the names start with. "{stage}" stands for "val" or "test".
        figures: Also send a plot of each score to the loggers that take images. It needs the `cli` extra.
        block: For `bootstrap=`, the count of consecutive samples that share a `sample_id`.
    """

    def __init__(
        self,
        metric: Suite | BaseDailyMetric,
        *,
        log: str | Iterable[str] | None = None,
        log_leads: Iterable[int] | None = None,
        prefix: str = "{stage}/",
        figures: bool = False,
        block: int | None = None,
    ) -> None:
        if not isinstance(metric, Suite | BaseDailyMetric):
            raise ValueError(f"ScoreCallback takes a stfmetrics metric or a Suite, not a {type(metric).__name__}.")
        members = _members(metric)
        self._needs_ids = any(member.setup.bootstrap for member in members)
        if block is not None and not self._needs_ids:
            raise ValueError("`block=` numbers the samples for a bootstrap. Build the metric with `bootstrap=1000`.")
        if not isinstance(log_leads, Iterable | None):
            raise ValueError(f"`log_leads` must be a list of leads, such as [1, 6], not {log_leads!r}.")
        if not isinstance(prefix, str):
            raise ValueError(f"`prefix` must be text, such as 'valid/' or '{{stage}}/ema/', not {prefix!r}.")
        self.metric, self.prefix, self.figures = metric, prefix, check.flag(figures, "figures")
        if self.figures:
            with require_extra("cli"):
                import matplotlib  # noqa: F401
        self._patterns = None if log is None else Patterns(log)
        self.log_leads = None if log_leads is None else {check.count(lead, "log_leads") for lead in log_leads}
        self.block = None if block is None else check.count(block, "block")
        #: The last epoch's results by forecast name ("model" if it has none), then any "/dataloader_idx_<i>".
        self.results: dict[str, Result] = {}
        self._layout = members[0].setup.layout
        self._like_target = {"target"} | {field.keyword for one in members for field in one.statistic.fields}
        self._running: dict[_Stream, Suite | BaseDailyMetric] = {}
        self._cursors: dict[int | None, Cursor] = {}
        self._loader: int | None = None
        self._cursor: Cursor | None = None
        self._originals: Originals | None = None
        self._warned_of_precision = False
        self._most_leads = 0
        self._ensemble_sizes: dict[_Stream, int] = {}
        self._logged: set[str] = set()
        self._address = handover.register(self)
        if all(member.setup.leads for member in members):
            self._require_leads(range(1, 1 + max(len(member.setup.leads or ()) for member in members)))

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
        if (cursor := self._cursor) is None or (originals := self._originals) is None:
            raise ValueError(
                "Call `update` inside `validation_step` or `test_step`, with this callback in `Trainer(callbacks=...)`."
            )
        target = as_tensor(target, "target")
        cursor.samples, leads = self._layout.view(target, "target").shape[:2]
        self._most_leads = max(self._most_leads, leads + check.count(keywords.get("lead") or 0, "lead", least=0))
        forecasts: dict[Any, Any] = (
            {str(n): x for n, x in preds.items()} if isinstance(preds, Mapping) else {None: preds}
        )
        if originals.narrow is not None:
            target = self._unrounded(originals, "target", target)
            # A baseline, a climatology or a threshold from the batch must not be rounded where the truth is not.
            forecasts = {name: self._unrounded(originals, "preds", x) for name, x in forecasts.items()}
            keywords = {name: self._unrounded(originals, name, x) for name, x in keywords.items()}
        if self._needs_ids and keywords.get("sample_id") is None:
            if self.block is None:
                raise ValueError(
                    "`bootstrap=` needs ids. Give the callback `block=`, or return `sample_id` from the step."
                )
            keywords["sample_id"] = cursor.positions() // self.block
        if (real := cursor.samples_before_repeats()) is not None:
            keywords["sample_weight"] = self._without_repeats(keywords.get("sample_weight"), cursor.samples, real)
        if self._layout.has_members and None not in forecasts:
            forecasts = self._as_ensembles(forecasts, target.ndim)
        for name, forecast in forecasts.items():
            self._metric_for((self._loader, name)).update(forecast, target, **keywords)

    def _unrounded(self, originals: Originals, name: str, given: Any) -> Any:
        if isinstance(given, Mapping):
            return {entry: self._unrounded(originals, name, one) for entry, one in given.items()}
        if (full := originals.find(given)) is not None:
            return full
        is_truth = name in self._like_target and isinstance(given, Tensor)
        if is_truth and not self._warned_of_precision and originals.looks_rounded(given):
            self._warned_of_precision = True
            warnings.warn(
                f"This precision rounds each batch to {originals.narrow}, and `{name}` cannot be traced to it, so "
                "the scores are against a rounded truth. Pass a tensor of the batch, or a slice or view of one, and "
                "scale it with `denormalize=`.",
                stacklevel=3,
            )
        return given

    def _as_ensembles(self, forecasts: Mapping[Any, Any], target_axes: int) -> dict[Any, Any]:
        """A lone forecast, such as persistence, becomes equal members, so that its scores have the others' axes."""
        axis, tensors = self._layout.preds.index("M"), {name: as_tensor(x, "preds") for name, x in forecasts.items()}
        lone = [name for name, x in tensors.items() if x.ndim == target_axes]
        tensors |= {name: tensors[name].unsqueeze(axis) for name in lone}
        sizes = {name: x.shape[axis] for name, x in tensors.items() if x.ndim == target_axes + 1}
        for name in (name for name, size in sizes.items() if name in lone or size == 1 < max(sizes.values())):
            # A spread and a fair score need two.
            size = self._ensemble_sizes.setdefault((self._loader, name), max(2, *sizes.values()))
            tensors[name] = tensors[name].expand([size if n == axis else -1 for n in range(target_axes + 1)])
        return tensors

    def _without_repeats(self, given: Any, samples: int, real: int) -> Tensor:
        weight = torch.ones(samples, device="cpu") if given is None else as_tensor(given, "sample_weight")
        shape = [samples if axis == "B" else 1 for axis in self._layout.target] if weight.ndim > 1 else [samples]
        return weight * (torch.arange(samples, device=weight.device) < real).view(shape)

    def _metric_for(self, stream: _Stream) -> Suite | BaseDailyMetric:
        if stream not in self._running:
            self._running[stream] = self._fresh_metric(syncs=True)
        return self._running[stream]

    def _fresh_metric(self, syncs: bool) -> Suite | BaseDailyMetric:
        metric = cast(Suite | BaseDailyMetric, self.metric.clone())
        metric.reset()
        for member in _members(metric):
            member.sync_on_compute = syncs
        return metric

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if self.figures and trainer.is_global_zero and not figure_senders(trainer):
            warnings.warn(
                "`figures=True` needs a logger that takes images: TensorBoard, W&B, MLflow or Comet.", stacklevel=2
            )

    def on_validation_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._running, self._cursors, self._ensemble_sizes, self._logged = {}, {}, {}, set()
        self._originals = Originals(trainer)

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
            self._cursors[dataloader_idx] = cursor_for(trainer, dataloader_idx)
        cast(Originals, self._originals).start_batch(batch)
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
        self._end_epoch()
        streams = _streams_of_every_rank(list(self._running), trainer.world_size)
        if not streams:
            warnings.warn("Nothing was scored. Return {'preds': ..., 'target': ...} from the step.", stacklevel=2)
        if not trainer.sanity_checking:
            results = {stream: self._metric_for(stream).result() for stream in streams}
            self.results = {("model" if name is None else name) + _suffix(n): x for (n, name), x in results.items()}
            if trainer.strategy.launcher is not None:
                vars(trainer.state)[f"stfmetrics_{self._address}"] = handover.Parcel(self._address, self.results)
            self._log(results, trainer)
        else:
            if self._running:
                self._require_leads(range(1, 1 + self._most_leads))
            if self._patterns is not None:
                self._chosen_values(self._sanity_results(streams), trainer)
        self._running = {}

    def _sanity_results(self, streams: list[_Stream]) -> dict[_Stream, Result]:
        """Only for their names, so that a wrong pattern fails before training. An untrained model's values may not."""
        try:
            with warnings.catch_warnings(action="ignore"):
                return {stream: self._metric_for(stream).result() for stream in streams}
        except ValueError:
            return {}

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._end_epoch()

    def _end_epoch(self) -> None:
        if self._originals is not None:
            self._originals.close()
        self._originals = self._cursor = None

    on_test_epoch_start = on_validation_epoch_start
    on_test_batch_start = on_validation_batch_start
    on_test_batch_end = on_validation_batch_end
    on_test_epoch_end = on_validation_epoch_end

    def _log(self, results: Mapping[_Stream, Result], trainer: Trainer) -> None:
        values, taken = self._chosen_values(results, trainer), self._names_of_others(trainer)
        if twice := taken.intersection(values):
            raise _logged_twice(min(twice))
        self._logged = set(values)
        hand_to_lightning(values, trainer)
        if self.figures and trainer.is_global_zero:
            head = self._prefix_for("test" if trainer.testing else "val")
            for loader in dict.fromkeys(loader for loader, _ in results):
                together = {name or "model": result for (own, name), result in results.items() if own == loader}
                log_figures(together, head, _suffix(loader), trainer)

    def _chosen_values(self, results: Mapping[_Stream, Result], trainer: Trainer) -> dict[str, float]:
        values, leads, matched = dict[str, float](), set[int | None](), set[str]()
        head, other_head = map(self._prefix_for, ("test", "val") if trainer.testing else ("val", "test"))
        for (loader, forecast), result in results.items():
            model, tail = "" if forecast is None else f"{forecast}/", _suffix(loader)
            for key, lead, value in scalars(result, self.log_leads):
                leads.add(lead)
                name = head + model + key + tail
                if self._patterns is not None:
                    found = self._patterns.matching({name, head + model + key, model + key + tail, model + key, key})
                    matched |= found | self._patterns.matching([other_head + name.removeprefix(head)])
                    if not found:
                        continue
                if name in values:
                    raise _logged_twice(name)
                values[name] = value
        if leads and any(score.extent for result in results.values() for score in result.scores.values()):
            self._require_leads(leads)
            if unmatched := [text for text in (self._patterns.texts if self._patterns else ()) if text not in matched]:
                raise ValueError(
                    f"`log` has the pattern {unmatched[0]!r}, which matches no name. The names are like {name!r}, "
                    "and `*` stands for any text."
                )
        return values

    def _prefix_for(self, stage: str) -> str:
        return self.prefix.replace("{stage}", stage)

    def _names_of_others(self, trainer: Trainer) -> set[str]:
        """What this epoch's steps and earlier callbacks have logged."""
        steps = (entry.meta for entry in (trainer._results or {}).values() if entry.meta.fx.endswith("_step"))
        callbacks = (one for one in vars(trainer)["callbacks"] if isinstance(one, ScoreCallback))
        names = {meta.name + _suffix(meta.dataloader_idx if meta.add_dataloader_idx else None) for meta in steps}
        return names.union(*(callback._logged for callback in callbacks))

    def _require_leads(self, leads: Container[int | None]) -> None:
        if missing := [lead for lead in sorted(self.log_leads or ()) if lead not in leads]:
            raise ValueError(
                f"`log_leads` asks for lead {missing[0]}, which no score has. It counts leads from 1, whatever their "
                "labels, and curves such as spectra are logged only overall."
            )

    def receive(self, states: Mapping[str, Mapping[str, Tensor]]) -> None:
        """Take the results of a worker process, as their sums."""
        self.results = {}
        for name, tensors in states.items():
            metric = self._fresh_metric(syncs=False)
            for member in _members(metric) if tensors else ():
                member.restore(member.find_in(by_key(tensors)))
            # The worker has given the warnings.
            with warnings.catch_warnings(action="ignore"):
                self.results[name] = metric.result()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _address=handover.register(self, state["_address"]))


def _members(metric: Suite | BaseDailyMetric) -> list[BaseDailyMetric]:
    return list(metric.members.values()) if isinstance(metric, Suite) else [metric]


def _logged_twice(name: str) -> ValueError:
    return ValueError(
        f"Two values would be logged as {name!r}, and one would be lost. Give the callback another `prefix`, or the "
        "score another key, as in `stf.Suite({'key': metric})`."
    )


def _suffix(loader: int | None) -> str:
    return "" if loader is None else f"/dataloader_idx_{loader}"


def _streams_of_every_rank(own: list[_Stream], world_size: int) -> list[_Stream]:
    """In one order on all ranks, since a rank that had no batch of a stream must still join its sync."""
    if world_size == 1:
        return own
    gathered: list[Any] = [None] * world_size
    dist.all_gather_object(gathered, own)
    return list(dict.fromkeys(itertools.chain(*gathered)))
