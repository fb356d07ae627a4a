"""Records one run of a tensor function as Python source, and counts what it cost.

The source names no frame count and holds no tensor, so it serves any batch size, mask and threshold. It changes
whenever the function's arithmetic does, which makes it the key of the cache, and another process can compile it.
"""

import re
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, resolve_name

from stfmetrics.measure.maps import stored

# They give the host facts about a tensor, and none of its values.
_HARMLESS = re.compile(r"__get__|__len__|size|dim|numel|stride|element_size|is_(contiguous|floating_point|complex)")
# A compiler keeps the results of these in memory.
_UNFUSED = re.compile(r"stored|ops|cumsum|sort|scatter|conv|pool|fft|matmul|mm$|linear|interpolate")
_REDUCING = re.compile(r"\.(sum|amax|amin|mean)$")
# The compiler walks each path from a result back to a kept map, so it must keep some of a deep network's.
_MOST_PATHS, _MOST_SORTING_PATHS = 600, 24
_LITERALS = (int, float, str, type(None), type(...), torch.dtype, torch.device, torch.memory_format)


@dataclass
class Trace:
    """`source` defines `run(*inputs, *constants)`. Where an `obstacle` is named, it is not the whole function."""

    source: str = ""
    obstacle: str | None = None
    #: The tensors that the function read and was not given.
    constants: list[Tensor] = field(default_factory=list)
    calls: int = 0
    #: The bytes that an eager run wrote in all and held at most, and those that compiled code would hold.
    written_bytes: int = 0
    peak_bytes: int = 0
    stored_bytes: int = 0


class _Tracer(TorchFunctionMode):
    def __init__(self, inputs: Sequence[Tensor]) -> None:
        super().__init__()
        self.trace, self.lines = Trace(), list[str]()
        # An id is reused only once its tensor is gone, and then the next result takes it over.
        self._names = {id(values): (weakref.ref(values), f"x{position}") for position, values in enumerate(inputs)}
        self.hinted_bytes = 0
        self._paths: dict[str, int] = {}
        self._held: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()

    def __torch_function__(self, function: Any, _: Any, arguments: Any = (), keywords: Any = None) -> Any:
        result = function(*arguments, **keywords or {})
        several = isinstance(result, tuple | list)
        tensors = [x for x in (result if several else [result]) if isinstance(x, Tensor)]
        if not tensors and _HARMLESS.fullmatch(function.__name__):
            return result
        name = "stored" if function is stored else resolve_name(function)
        name = f"torch.ops.{name}" if name and not name.startswith(("torch.", "stored")) else name
        if name is None or not (tensors or function.__name__ == "__setitem__"):
            self.trace.obstacle = f"it calls `{function.__name__}`"
            return result
        words = [*map(self.text, arguments), *(f"{key}={self.text(x)}" for key, x in (keywords or {}).items())]
        self._count(name, tensors, [x for x in arguments if isinstance(x, Tensor)])
        names = [f"v{len(self.lines)}_{position}" for position in range(len(tensors))]
        self._names |= {id(x): (weakref.ref(x), new) for x, new in zip(tensors, names, strict=True)}
        call = f"{name}({', '.join(words)})"
        paths = sum(self._paths.get(word, 0) for word in re.findall(r"v\d+_\d+", call)) or 1
        most = _MOST_SORTING_PATHS if name.endswith(("clamp_min", "minimum")) else _MOST_PATHS
        if paths > most and isinstance(result, Tensor) and result.is_floating_point() and result._base is None:
            self.hinted_bytes += result.nbytes
            # A copy, which costs nothing compiled, since the function may go on to write to it.
            name, call = "stored", f"stored({call}, False).clone()"
        self._paths |= dict.fromkeys(names, 1 if _UNFUSED.search(name) or _REDUCING.search(name) else paths)
        self.lines.append(f"{', '.join(names or '_')}{',' * several} = {call}")
        return result

    def text(self, value: Any) -> str:
        if isinstance(value, Tensor):
            known, name = self._names.get(id(value), (lambda: None, ""))
            if known() is not value:
                name = f"c{len(self.trace.constants)}"
                self._names[id(value)] = weakref.ref(value), name
                self.trace.constants.append(value)
                # A cast or a move would change its memory under the compiled code.
                if isinstance(value, torch.nn.Parameter):
                    self.trace.obstacle = "it reads a network's parameters"
            return name
        if isinstance(value, tuple | list):
            items = "".join(f"{self.text(item)}, " for item in value)
            return f"[{items}]" if isinstance(value, list) else f"({items})"
        if isinstance(value, slice):
            return f"slice{self.text((value.start, value.stop, value.step))}"
        if not isinstance(value, _LITERALS):
            self.trace.obstacle = f"it passes torch a {type(value).__name__}"
        return repr(float(value) if isinstance(value, float) else value)

    def _count(self, name: str, results: list[Tensor], sources: list[Tensor]) -> None:
        trace = self.trace
        trace.calls += 1
        for values in results:
            storage = values.untyped_storage()
            is_new = all(storage is not source.untyped_storage() for source in sources)
            if is_new:
                self._held[storage] = storage.nbytes()
                trace.peak_bytes = max(trace.peak_bytes, sum(self._held.values()))
            if is_new or name.endswith("_"):
                trace.written_bytes += max(x.nbytes for x in (values, *sources[:1]))
            if _UNFUSED.search(name):
                trace.stored_bytes += values.nbytes + sum(x.nbytes for x in sources[1:])


def record(function: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor]) -> tuple[Trace, Sequence[Tensor]]:
    """The trace of `function(*inputs)`, and its outputs."""
    # Distinct objects, or `update(x, x)` would look like a function of one input.
    inputs = [values.view_as(values) for values in inputs]
    with _Tracer(inputs) as recorder:
        outputs = function(*inputs)
    trace, lines = recorder.trace, [*recorder.lines, f"return {recorder.text(tuple(outputs))}"]
    # Most maps that were kept to cut paths stay in registers, and never more are in memory than eagerly.
    trace.stored_bytes += min(recorder.hinted_bytes, trace.peak_bytes)
    parameters = [*(f"x{n}" for n in range(len(inputs))), *(f"c{n}" for n in range(len(trace.constants)))]
    trace.source = "\n    ".join([f"def run({', '.join(parameters)}):", *lines])
    return trace, outputs
