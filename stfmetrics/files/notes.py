"""What a run found and assumed, for the terminal and the report."""

from collections.abc import Callable, Iterable, Mapping, Sequence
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

    def gather(self, by_variable: Mapping[str, "Notes"]) -> None:
        """Take in what was noted for each variable. A line that does not hold for all names those that it holds for."""

        def for_variables(text: str, names: Sequence[str]) -> str:
            return text if len(names) == len(by_variable) else f"{', '.join(names)}: {text}"

        facts: dict[str, dict[str, list[str]]] = {}
        warnings: dict[str, list[str]] = {}
        for name, own in by_variable.items():
            for heading, text in own.facts.items():
                facts.setdefault(heading, {}).setdefault(text, []).append(name)
            for text in dict.fromkeys(own.warnings):
                warnings.setdefault(text, []).append(name)
        self.facts |= {heading: " | ".join(map(for_variables, x, x.values())) for heading, x in facts.items()}
        self.warnings += map(for_variables, warnings, warnings.values())
