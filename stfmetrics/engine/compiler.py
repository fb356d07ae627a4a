"""Turns a function of tensors into compiled code, or says once why it stays eager."""

import logging
import os
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

logger = logging.getLogger("stfmetrics")

# By default a loop is cut after a few dozen operations, and each piece reads the inputs again.
_FUSION = {"max_fusion_size": 4096, "cpp.max_horizontal_fusion_size": 4096}

_devices_without_compiler: set[str] = set()


def compile_mode() -> str:
    mode = os.environ.get("STFMETRICS_COMPILE", "")
    if mode not in ("", "0", "1"):
        raise ValueError(f"STFMETRICS_COMPILE is {mode!r}. Set it to 1 (at once) or 0 (never), or leave it unset.")
    return mode


def compiled(function: Callable[..., Any], inputs: Sequence[Tensor], name: str) -> Callable[..., Any] | None:
    """`function` for inputs of these shapes, or None if it cannot be compiled."""
    device = inputs[0].device.type
    if device in _devices_without_compiler:
        return None
    from torch._dynamo.exc import BackendCompilerFailed
    from torch._inductor import exc, list_options
    from torch.fx.experimental.proxy_tensor import make_fx

    no_compiler = (exc.InvalidCxxCompiler, exc.CppCompileError, exc.TritonMissing, exc.GPUTooOldForTriton)
    # Distinct tensors, since a trace would take `update(x, x)` for a function of one input.
    examples = [values.view_as(values) for values in inputs]
    # An eager run fills the caches of constants, so that the trace holds only the arithmetic.
    function(*examples)
    try:
        # Tracing first gives each kernel a function of its own, with no Python in it. Dynamo then has no
        # graph to break, few guards to check, and no limit on recompiling to reach.
        graph = make_fx(function)(*examples)
        options: dict[str, Any] = {key: value for key, value in _FUSION.items() if key in list_options()}
        result = torch.compile(graph.forward, dynamic=False, options=options)
        result(*examples)
    except RuntimeError as error:
        cause = error.inner_exception if isinstance(error, BackendCompilerFailed) else error
        if isinstance(cause, no_compiler):
            _devices_without_compiler.add(device)
            name = f"everything on {device}"
        logger.warning("stfmetrics stays eager for %s: %s", name, " ".join(str(cause).strip().splitlines()[:2]))
        return None
    return result
