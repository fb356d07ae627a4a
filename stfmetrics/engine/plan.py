"""How batches of one signature are scored: in which portions, and by eager or compiled code."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial

import torch
from torch import Tensor

from stfmetrics.engine.adding import Adder, Ledger
from stfmetrics.engine.batch import Batch, spaced_strides
from stfmetrics.engine.builder import Compiled, Job
from stfmetrics.engine.cache import sparing_a_core
from stfmetrics.engine.compiling import Compilation
from stfmetrics.engine.draws import replicate_weights
from stfmetrics.engine.measuring import Measurer, Rows, slabs
from stfmetrics.engine.setup import Setup
from stfmetrics.engine.trace import Trace, record
from stfmetrics.engine.trial import generated_like
from stfmetrics.measure.frames import History
from stfmetrics.measure.statistic import COVERAGE, Statistic

Addition = Callable[[Ledger], None]

# A longer function takes minutes to compile.
_MOST_CALLS = 2500
# The adding is worth compiling only for samples that are quickly measured, and its trial needs whole samples.
_MOST_CPU_SAMPLE_BYTES = 8 * 10**6
_TRIAL_CELLS = 2**21


class Plan:
    """Some statistics that read a batch together. Metrics with the same statistics and setup share their plans.

    Compiled code measures and adds whole samples where they are small, and else measures a tile of frames.
    """

    def __init__(self, setup: Setup, statistics: Sequence[Statistic], batch: Batch, mode: str, period: int) -> None:
        self.name = ", ".join(dict.fromkeys(type(one).__name__ for one in statistics if one != COVERAGE))
        self._setup, self.measurer = setup, Measurer(setup, statistics, batch, period)
        measurer, costs, example = self.measurer, self.measurer.costs, self._example
        self.adder = Adder(setup, statistics, measurer.schemas, batch, example)
        self._needs_all_leads = bool(period) or any(one.span > 1 or one.series for one in statistics)
        copies = 4 + (setup.bootstrap if "slot" in batch.extras else 0)
        self._lead_bytes = batch.shape.channels * example[0].nbytes * copies + 32 * setup.bootstrap // batch.shape.leads
        memory, sample = measurer.memory(), math.prod(batch.shape[1:3])
        small = costs.stored_bytes <= max(memory, 1.2 * costs.peak_bytes) and costs.calls <= _MOST_CALLS
        compilable = small and all(statistic.compilable for statistic in statistics)
        self.compilation = Compilation(mode if compilable else "0", batch)
        self.adds_compiled = (
            not (setup.per_cell or batch.all_channels)
            and sample <= measurer.tile_frames(batch, compiled=True)
            and batch.shape.leads * self._lead_bytes <= memory // 4
            and sum(8 * math.prod(account.shape) for account in self.adder.accounts) <= memory // 16
            and (not measurer.on_cpu or 4 * math.prod(batch.shape[1:]) <= _MOST_CPU_SAMPLE_BYTES)
        )
        #: Once it is traced: each stage's constants, and the most samples or frames for which it was compiled.
        self.constants: list[list[Tensor]] = []
        self._most = 0

    @property
    def _example(self) -> Tensor:
        """Packed sums of the shape that the adder gets."""
        return self.measurer.example_rows[0]

    def additions(self, batch: Batch) -> Iterator[Addition]:
        """For a few samples at a time, what adds them. Whatever can refuse a batch does so before the first."""
        self.compilation.advance(self, batch)
        history = History(batch.shape.leads)
        for index in slabs(batch.shape[:2], self.portion(batch)):
            part = batch.part(index)
            if self.adds_compiled and self.compilation.function:
                yield partial(self._add_compiled, part)
            else:
                yield partial(self._add, part, self._rows(part, history))

    def seconds(self, batch: Batch) -> float:
        return self.measurer.seconds(batch)

    def portion(self, batch: Batch) -> int:
        """How many of all the samples' leads are measured before they are added, so that wide sums fit in memory."""
        leads, most = batch.shape.leads, max(self.measurer.memory(batch) // 4 // self._lead_bytes, 1)
        if self.adds_compiled and self.compilation.function:
            return max(min(most, self.measurer.tile_frames(batch, compiled=True) // batch.shape.channels), leads)
        if self.measurer.form.period:
            return batch.shape.samples * leads
        return max(most, leads) if self._needs_all_leads else most

    def takes_as_given(self, batch: Batch, preds: Tensor, target: Tensor) -> bool:
        """Whether compiled code can add this batch in one call, from the user's own tensors."""
        has_more = len(batch.inputs) > 2 or batch.extras
        if has_more or not (self.adds_compiled and self.compilation.function and batch.on_cpu):
            return False
        # The code reads only the length of the first axis, and takes the rest to be as it was compiled.
        same = all(
            ours.data_ptr() == given.data_ptr() and ours.shape[:1] == given.shape[:1]
            for ours, given in zip(self.measurer.tile(batch), (preds, target), strict=True)
        )
        return same and math.prod(batch.shape[:2]) <= self.portion(batch)

    def add_as_given(self, preds: Tensor, target: Tensor, ledger: Ledger) -> bool:
        function, (measuring, adding) = self.compilation.function, self.constants
        if function is None or preds.requires_grad or target.requires_grad:
            return False
        function([preds, target, *measuring, *ledger.tensors, *adding])
        return True

    def _rows(self, batch: Batch, history: History) -> Rows:
        function, carried = None if self.adds_compiled else self.compilation.function, dict(vars(history))
        try:
            if function:
                return self.measurer.rows(batch, history, lambda tile: function(tile + self.constants[0]))
            with sparing_a_core() if self.compilation.is_building else nullcontext():
                return self.measurer.rows(batch, history)
        except Exception as error:
            self._recover(batch, error, compiled=function is not None)
        vars(history).update(carried)
        return self._rows(batch, history)

    def _add(self, batch: Batch, rows: Rows, ledger: Ledger) -> None:
        self.adder.add(rows, batch.shape[1:3], self._extras(batch), ledger.of_channels(batch))

    def _add_compiled(self, batch: Batch, ledger: Ledger) -> None:
        try:
            if function := self.compilation.function:
                function(self._arguments(batch, ledger))
                return
        except Exception as error:
            self._recover(batch, error, compiled=True)
            # Where not even one sample fits, eager code can still take a few frames at a time.
            if batch.shape.samples == 1:
                self.compilation.give_up(self, error)
        for addition in self.additions(batch):
            addition(ledger)

    def _recover(self, batch: Batch, error: Exception, compiled: bool) -> None:
        if isinstance(error, torch.OutOfMemoryError) and self.measurer.use_less_memory(batch):
            return
        if not compiled:
            raise error
        self.compilation.give_up(self, error)

    def _extras(self, batch: Batch) -> dict[str, Tensor]:
        extras = dict(batch.extras)
        if (ids := extras.pop("sample_id", None)) is not None:
            extras["draws"] = replicate_weights(ids, self._setup.bootstrap, self._setup.seed).t()
        return extras

    def _arguments(self, batch: Batch, ledger: Ledger) -> list[Tensor]:
        extras = [values.contiguous() for values in self._extras(batch).values()]
        return [*self.measurer.tile(batch), *self.constants[0], *extras, *ledger.tensors, *self.constants[1]]

    def job(self, batch: Batch) -> Job:
        measurer = self.measurer
        trace, rows = measurer.trace(batch)
        # The compiler tunes its code to the size of its examples, so that must not follow this batch's.
        frames = batch.shape[1:3] if self.adds_compiled or measurer.form.period else (1, 1)
        most = measurer.tile_frames(batch, compiled=True) // math.prod(frames)
        count = min(most, 256 if batch.on_cpu else 16)
        # Were they equal, the compiler would take the members' spacing to follow the count.
        count += count * measurer.spacings[0] == batch.member_spacing("preds") > 0

        tile = zip(batch.inputs, measurer.tile(batch, (slice(1),) * 3), measurer.spacings, strict=True)
        measured = [
            described(x, () if name in batch.common else (count, *frames), apart, batch.member_spacing(name))
            for name, x, apart in tile
        ]
        inputs = [measured]
        traces = [trace]
        if stage := self._adding_stage(batch, rows, count):
            traces.append(stage[0])
            inputs.append(stage[1])
        if obstacle := traces[0].obstacle or traces[-1].obstacle:
            raise ValueError(f"{obstacle}. Set `compilable = False` on that statistic, so that the others compile")
        self.constants, self._most = [trace.constants for trace in traces], count
        inputs = [[*given, *map(described, fixed)] for given, fixed in zip(inputs, self.constants, strict=True)]
        return {
            "stages": [(trace.source, len(given)) for trace, given in zip(traces, inputs, strict=True)],
            "inputs": [one for given in inputs for one in given],
            "device": str(batch.device),
            "on_cpu": batch.on_cpu,
            "threads": torch.get_num_threads(),
        }

    def _adding_stage(self, batch: Batch, rows: Rows, count: int) -> tuple[Trace, list[object]] | None:
        """The code that takes the rows, and its further inputs."""
        if not self.adds_compiled:
            return None
        extras, ledger = self._extras(batch.first_sample()), Ledger.empty(self.adder.accounts, batch.device)

        def add(*given: Tensor) -> Rows:
            named = dict(zip(extras, given[len(rows) :], strict=False))
            self.adder.add(given[: len(rows)], batch.shape[1:3], named, given[len(rows) + len(extras) :])
            return ()

        of_sample = [x[:1].expand(math.prod(batch.shape[1:3]), *x.shape[1:]) for x in rows]
        trace, _ = record(add, [*of_sample, *extras.values(), *ledger.tensors])
        return trace, [*(described(x, (count,)) for x in extras.values()), *map(described, ledger.tensors)]

    def trials(self, batch: Batch, compiled: Compiled) -> Iterator[tuple[Rows, Rows]]:
        form = self.measurer.form
        frames = batch.shape[1:3] if self.adds_compiled or form.period else (1, 1)
        affordable = _TRIAL_CELLS // math.prod([*frames, *batch.shape[3:]])
        count = min(self._most, 3, max(affordable, 2 if frames == (1, 1) else 1))
        trial = generated_like(batch, (count, *frames), form.landmarks, form.scaling)
        # Code for any count is compiled as if there were several, so one alone is tried too.
        return self._tried([trial.first_sample(), trial][:count], compiled)

    def _tried(self, parts: Sequence[Batch], compiled: Compiled) -> Iterator[tuple[Rows, Rows]]:
        measurer = self.measurer
        if not self.adds_compiled:
            for part in parts:
                yield compiled(measurer.tile(part) + self.constants[0]), measurer.rows(part, History())
            return
        ours, right = (Ledger.empty(self.adder.accounts, parts[0].device) for _ in range(2))
        for part in parts:
            compiled(self._arguments(part, ours))
            self._add(part, measurer.rows(part, History()), right)
            yield ours.tensors, right.tensors


def described(values: Tensor, leading: tuple[int, ...] = (), spacing: int = 0, member_spacing: int = 0) -> object:
    """An input of a job. With `leading` axes in place of its own, the first of them may have any length."""
    shape = (*leading, *values.shape[len(leading) :])
    strides = torch.empty(shape, device="meta").stride() if leading else values.stride()
    strides = spaced_strides(shape, spacing, member_spacing) if leading and spacing else strides
    return [shape, strides, str(values.dtype).removeprefix("torch."), bool(leading) and leading[0] > 1]
