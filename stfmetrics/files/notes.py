"""What a run found and assumed, for the terminal and the report."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Notes:
    #: Lines by their heading.
    facts: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    #: Goes through the items of a long task, given its name. The command shows a progress bar here.
    track: Callable[[Sequence[Any], str], Iterable[Any]] = lambda items, _: items
    #: Told the facts once the files are aligned, before the scoring starts.
    announce: Callable[[dict[str, str]], None] = lambda _: None
