"""Takes the engine's GPU path with no GPU: Inductor writes its CUDA kernels, and Triton's interpreter runs them.

That shows whether the kernels are right, and counts launches and bytes. It says nothing of time, streams or NCCL.
To run the kernels, a process must start with TRITON_INTERPRET=1.
"""

import linecache
import math
import os
import re
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from types import SimpleNamespace
from unittest import mock

import numpy as np
import scipy.special
import torch
import triton
import triton.language as tl
from torch._inductor import compile_fx, config
from torch._inductor.graph import GraphLowering
from torch._inductor.runtime.hints import DeviceProperties
from triton.runtime.interpreter import TensorHandle

from stfmetrics.engine import update
from stfmetrics.engine.batch import Batch

GPU = torch.device("cuda", 0)
# An A100's.
LIMITS = {
    "major": 8,
    "multi_processor_count": 108,
    "regs_per_multiprocessor": 2**16,
    "max_threads_per_multi_processor": 2048,
    "warp_size": 32,
}
CARD = SimpleNamespace(
    **LIMITS,
    minor=0,
    name="A100",
    gcnArchName="",
    max_threads_per_block=1024,
    total_memory=80 * 2**30,
    L2_cache_size=40 * 2**20,
    shared_memory_per_block_optin=160 * 2**10,
)
STAND_INS = {
    "torch.cuda.get_device_properties": lambda *_: CARD,
    "torch.cuda.get_device_capability": lambda *_: (8, 0),
    "torch.Tensor.copy_": lambda *arguments: torch.ops.aten.copy_.default(*arguments),
    "torch.cuda.current_device": lambda: 0,
    "torch._inductor.scheduler.has_triton": lambda: True,
    "torch.utils._triton.triton_hash_with_backend": lambda: "rehearsal",
    "torch._inductor.fx_passes.joint_graph.lazy_init": lambda *_, **__: None,
    "torch._inductor.compile_fx._check_triton_bf16_support": lambda _: None,
    "torch._inductor.compile_fx.get_cuda_device_context": lambda _: nullcontext(),
}


@dataclass
class Lowering(BaseException):
    """A graph's CUDA code, and the bytes that it moves. It is raised to stop the compiler there."""

    code: str
    moved_bytes: int
    input_bytes: int = 0

    @property
    def launches(self):
        calls = self.code[self.code.index("def call(") :]
        return len(re.findall(r"^\s*(?!#).*(\.run\(|torch\.ops\.|aten\.\w+_\(|extern_kernels\.)", calls, re.M))


def lower(graph, examples, options):
    """Compile a graph that was traced on the CPU as if it were on a GPU."""
    for node in graph.graph.nodes:
        node.meta.clear()
        if node.kwargs.get("device") is not None:
            node.update_kwarg("device", GPU)
        node.args = tuple(GPU if isinstance(x, torch.device) else x for x in node.args)
    graph.recompile()
    with examples[0].fake_mode:
        on_gpu = [torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=GPU) for x in examples]

    def stop(lowering):
        raise Lowering(lowering.codegen()[0].value, lowering.count_bytes()[0])

    with ExitStack() as stack:
        for name, stand_in in STAND_INS.items():
            stack.enter_context(mock.patch(name, stand_in))
        properties = DeviceProperties(type="cuda", index=0, cc=80, **LIMITS)
        stack.enter_context(mock.patch.object(DeviceProperties, "create", lambda _: properties))
        stack.enter_context(mock.patch.object(GraphLowering, "compile_to_module", stop))
        stack.enter_context(config.patch(force_disable_caches=True, joint_graph_constant_folding=False))
        try:
            compile_fx.compile_fx(graph, on_gpu, config_patches=options)
        except Lowering as found:
            found.input_bytes = sum(math.prod(map(int, x.shape)) * x.dtype.itemsize for x in examples[:2])
            return found.with_traceback(None)
    raise AssertionError("The compiler wrote no code.")


def _in_numpy(function, dtype=None):
    def apply(first, *others):
        data = function(*(x.handle.data if isinstance(x, tl.tensor) else x for x in (first, *others)))
        scalar = dtype or first.dtype
        return tl.tensor(TensorHandle(data, scalar), tl.block_type(scalar, list(data.shape)) if first.shape else scalar)

    return apply


def _floor_divide(a, b):
    return tl.where(((a < 0) != (b < 0)) & (a % b != 0), a // b - 1, a // b)


# The interpreter has no libdevice, and cannot call Inductor's own helpers.
KERNEL_NAMES = {
    "triton": triton,
    "tl": tl,
    "tl_math": tl.math,
    "libdevice": SimpleNamespace(
        **{name: _in_numpy(getattr(np, name)) for name in ("floor", "sqrt", "exp", "log", "log10", "hypot")},
        erf=_in_numpy(scipy.special.erf),
        nearbyint=_in_numpy(np.rint),
        atan2=_in_numpy(np.arctan2),
        pow=_in_numpy(np.power),
        isnan=_in_numpy(np.isnan, tl.int1),
        isinf=_in_numpy(np.isinf, tl.int1),
        fma=lambda a, b, c: a * b + c,
        mul_rn=lambda a, b: a * b,
    ),
    "triton_helpers": SimpleNamespace(
        maximum=lambda a, b: tl.where((a != a) | (a > b), a, b),
        minimum=lambda a, b: tl.where((a != a) | (a < b), a, b),
        max2=lambda values, axis: tl.max(values, axis),
        min2=lambda values, axis: tl.min(values, axis),
        promote_to_tensor=lambda value: value + tl.zeros((1,), tl.int1),
        select_one=lambda values, mask, dim, keep_dims=False: tl.sum(tl.where(mask, values, 0), dim, keep_dims),
        div_floor_integer=_floor_divide,
        remainder_integer=lambda a, b: a - _floor_divide(a, b) * b,
    ),
}


class InterpretedKernel:
    def __init__(self, name, source, device_str=None):
        # Without the decorator that would tune it on a GPU.
        text = re.sub(r"@triton_heuristics\..*?(?=@triton\.jit)", "", source, flags=re.S)
        text = text[text.index("@triton.jit") :]
        # The interpreter scans one element at a time, unless it knows the scan to be a sum.
        text = re.sub(
            r"tl\.associative_scan\(\((\w+),\), (\d), _triton_helper_fn_add0\)", r"(tl.cumsum(\1, \2),)", text
        )
        path = f"<{name} {id(self)}>"
        linecache.cache[path] = (len(text), None, text.splitlines(keepends=True), path)
        names = KERNEL_NAMES | {"__name__": name}
        exec(compile(text, path, "exec"), names)
        self.function = names[name]
        self.parameters = re.findall(r"(\w+)(?: ?: tl\.constexpr)?,", re.search(rf"def {name}\((.*)\):", text)[1] + ",")

    def run(self, *arguments, stream=None):
        sizes = dict(zip(self.parameters, arguments, strict=False))
        reduced = triton.next_power_of_2(sizes.get("r0_numel", 1))
        most = {"R0_": min(reduced, 1024), "Y": 32, "X": max(2**16 // min(reduced, 1024), 1)}
        blocks = {
            f"{axis}BLOCK": min(limit, triton.next_power_of_2(sizes[f"{axis.lower()}numel"]))
            for axis, limit in most.items()
            if f"{axis}BLOCK" in self.parameters
        }
        axes = "XY" if "YBLOCK" in blocks else "X"
        grid = tuple(triton.cdiv(sizes[f"{axis.lower()}numel"], blocks.get(f"{axis}BLOCK", 1)) for axis in axes)
        with np.errstate(all="ignore"):
            self.function[grid](*arguments, **blocks)


def interpreted(code):
    """Inductor's wrapper and kernels, as a function of CPU tensors."""

    def uninitialised(shape, strides, dtype):
        # Junk, and room to spare, so that a stray read gives a wrong number and no crash.
        size = sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
        return torch.full((size + 2**16,), 7, dtype=dtype).as_strided(shape, strides)

    names = {
        "torch": torch,
        "aten": torch.ops.aten,
        "math": math,
        "inf": math.inf,
        "nan": math.nan,
        "device": lambda *_, **__: torch.device("cpu"),
        "extern_kernels": torch,
        "nullcontext": nullcontext,
        "empty_strided_cuda": uninitialised,
        "reinterpret_tensor": torch._C._dynamo.guards._reinterpret_tensor,
        "assert_size_stride": torch._C._dynamo.guards.assert_size_stride,
        "copy_if_misaligned": lambda values: values,
        "async_compile": SimpleNamespace(triton=InterpretedKernel, wait=lambda _: None),
        **dict.fromkeys(["assert_alignment", "get_raw_stream"], lambda *_: None),
    }
    code = code[code.index("# kernel path") : code.index("def get_args")]
    exec(code.replace("torch.cuda._DeviceGuard(0)", "nullcontext()").replace("torch.cuda.set_device(0)", ""), names)
    return lambda *inputs: names["call"](list(inputs))


@contextmanager
def rehearsing(run=True):
    """Inside, CPU tensors go the way of a GPU's, compiled at once. It gives the list of what was lowered.

    Without `run`, the engine drops each graph as soon as it is lowered.
    """
    lowered = []

    def compile_graph(graph, examples, options):
        lowered.append(lower(graph, examples, options))
        if not run:
            raise RuntimeError("only counting")
        return interpreted(lowered[-1].code)

    with (
        mock.patch.dict(os.environ, STFMETRICS_COMPILE="1"),
        mock.patch.object(Batch, "on_cpu", False),
        mock.patch.dict(update._plans, clear=True),
        mock.patch("torch._inductor.compile", compile_graph),
    ):
        yield lowered
