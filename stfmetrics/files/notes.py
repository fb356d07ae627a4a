"""What a run found and assumed, for the terminal and the report."""

from dataclasses import dataclass, field


@dataclass
class Notes:
    #: Lines by their heading.
    facts: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
