"""Compiles traced source with Inductor. For a CPU this file runs as a process of its own, and imports only torch."""

import importlib
import json
import math
import os
import shutil
import signal
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

Job = Mapping[str, Any]
"""`stages`: each one's source, and how many inputs it takes after the outputs of the one before.
`inputs`: each one's shape, strides and dtype, and whether its first axis may have any length.
`device`, `on_cpu` and `threads`: where it will run."""
Compiled = Callable[[list[Tensor]], Sequence[Tensor]]

_OPTIONS = {
    # By default a loop is cut after a few dozen operations, and each piece reads the inputs again.
    "max_fusion_size": 4096,
    # Only the trace says which maps are kept: left to itself, Inductor keeps many that it then cannot fuse.
    **dict.fromkeys(["realize_reads_threshold", "realize_acc_reads_threshold", "realize_opcount_threshold"], 10**6),
    "compile_threads": 1,
}
_CPU_OPTIONS = {
    "cpp.max_horizontal_fusion_size": 4096,
    "cpp.enable_floating_point_contract_flag": "fast",
    # Inductor would take seconds to try each set of vector instructions. The package is tried as a whole instead.
    "cpp.vec_isa_ok": True,
    "aot_inductor.compile_wrapper_opt_level": "O0",
    # Precompiled headers would take 280 MB, and double the time of the first build.
    "aot_inductor.precompile_headers": False,
}
# These join the many small steps on sums into few launches.
_ACCELERATOR_OPTIONS = {"force_pointwise_cat": True, "aggressive_fusion": True, "score_fusion_memory_threshold": 0}


def _stored(on_cpu: bool, values: Tensor, cheap: bool) -> Tensor:
    # The compiler must put a map in memory to take a view of it by strides.
    return values.as_strided(values.shape, values.stride()) if on_cpu or not cheap else values


class _Stages(torch.nn.Module):
    def __init__(self, job: Job) -> None:
        super().__init__()
        self.stages, self.strides = [], [strides for _, strides, *_ in job["inputs"]]
        for source, count in job["stages"]:
            names: dict[str, Any] = {"torch": torch, "device": torch.device, "inf": math.inf, "nan": math.nan}
            names["stored"] = partial(_stored, job["on_cpu"])
            if "torch.ops.stfmetrics" in source:
                importlib.import_module("stfmetrics")
            exec(source, names)
            self.stages.append((names["run"], count))

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        for values, strides in zip(inputs, self.strides, strict=True):
            # Or the code would work a spacing out from the first stride, which for one sample may be anything.
            for found, fixed in zip(values.stride(), strides, strict=True):
                torch._check(found == fixed)
        outputs: tuple[Tensor, ...] = ()
        for run, count in self.stages:
            outputs, inputs = run(*outputs, *inputs[:count]), inputs[count:]
        return outputs


def examples(job: Job) -> tuple[Tensor, ...]:
    return tuple(
        torch.empty_strided(shape, strides, dtype=getattr(torch, dtype), device=job["device"])
        for shape, strides, dtype, _ in job["inputs"]
    )


def exported(job: Job) -> Any:
    """The job as one graph."""
    # DYNAMIC refuses code that would hold only for the examples' length.
    sizes = tuple({0: torch.export.Dim.DYNAMIC} if varies else None for *_, varies in job["inputs"])
    return torch.export.export(_Stages(job), examples(job), dynamic_shapes=(sizes,), strict=False)


def _options(job: Job) -> dict[str, Any]:
    from torch._inductor import list_options

    wanted = _OPTIONS | (_CPU_OPTIONS if job["on_cpu"] else _ACCELERATOR_OPTIONS)
    return {key: value for key, value in wanted.items() if key in list_options()}


def compile_here(job: Job) -> Compiled:
    """For an accelerator, where a package would need its toolkit. Unlike `torch.compile`'s, this never recompiles."""
    from torch._inductor import compile as compile_graph

    program = exported(job)
    fakes = [node.meta["val"] for node in program.graph.nodes if node.op == "placeholder"]
    function = compile_graph(program.graph_module, fakes, _options(job))
    # Tensors that the source makes from numbers have become its first inputs.
    made = [program.constants[spec.target] for spec in program.graph_signature.input_specs if spec.target]
    return lambda inputs: function(*made, *inputs)


def load_package(path: Path) -> Compiled:
    # `torch._inductor.aoti_load_package` does the same, after a second or two of imports.
    return torch._C._aoti.AOTIModelPackageLoader(str(path), "model", True, 1, -1).run


def _end_with(parent: int, folder: Path) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    shutil.rmtree(folder, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


def _build_package(folder: Path, parent: int) -> None:
    """From `job.json` in the folder, make `package.pt2`."""
    threading.Thread(target=_end_with, args=(parent, folder), daemon=True).start()
    job = json.loads((folder / "job.json").read_text())
    from torch._inductor import aoti_compile_and_package

    torch.set_num_threads(job["threads"])
    with torch.no_grad():
        aoti_compile_and_package(
            exported(job), package_path=str(folder / "package.pt2"), inductor_configs=_options(job)
        )
    # Code that crashes does so here, and not in the user's process.
    load_package(folder / "package.pt2")([values.zero_() for values in examples(job)])


if __name__ == "__main__":
    _build_package(Path(sys.argv[1]), int(sys.argv[2]))
