"""RainNet's two summary scores: the mean of their components, each divided by its annual mean observation (AMO)."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from stfmetrics.core import options as check
from stfmetrics.core.metric import BaseDailyMetric
from stfmetrics.core.settings import keyword_defaults
from stfmetrics.measure.statistic import COVERAGE, Statistic, Sums, ratio
from stfmetrics.rainnet.amount import CPMSE, MPPE
from stfmetrics.rainnet.heavy import AMMD, CMD, HRRE, HRTS
from stfmetrics.rainnet.rain import RainMetric

COMPONENTS: Mapping[str, type[RainMetric]] = {
    "mppe": MPPE,
    "hrre": HRRE,
    "cpmse": CPMSE,
    "ammd": AMMD,
    "hrts": HRTS,
    "cmd": CMD,
}
#: The options that only one component takes.
OWN_OPTIONS = {"hrre": "reduction", "cpmse": "scope"}
_SHARED_OPTIONS = {*keyword_defaults(RainMetric, beyond=BaseDailyMetric), "groups", "bootstrap"}


def component_options(key: str, **given: Any) -> dict[str, Any]:
    return {name: value for name, value in given.items() if OWN_OPTIONS.get(key) == name}


class _CombinedMetric(RainMetric):
    has_leads = False
    over_leads = "last"
    keys: ClassVar[tuple[str, ...]]

    def __init__(
        self, *, amo: Mapping[str, float] | None = None, reduction: str = "rms", scope: str = "sample", **options: Any
    ) -> None:
        self.fixed_amo = None if amo is None else self._parse(amo)
        # The components lend their formulas, and hold no state of their own.
        shared = {name: value for name, value in options.items() if name in _SHARED_OPTIONS}
        self.components = {
            key: COMPONENTS[key](**shared, **component_options(key, reduction=reduction, scope=scope))
            for key in self.keys
        }
        super().__init__(**options)

    def _parse(self, amo: Any) -> dict[str, float]:
        if not isinstance(amo, Mapping):
            raise ValueError(f"`amo` must be a dict with the keys {', '.join(self.keys)}.")
        for key in amo:
            check.choice(key, "amo", COMPONENTS)
        if missing := [key for key in self.keys if key not in amo]:
            raise ValueError(
                f"The AMO of {missing[0]!r} is missing. {type(self).__name__} needs: {', '.join(self.keys)}."
            )
        return {key: check.number(amo[key], f"amo[{key!r}]", above=0) for key in self.keys}

    def statistics(self) -> list[Statistic]:
        return [
            statistic
            for part in self.components.values()
            for statistic in part.statistic_set.keys
            if statistic != COVERAGE
        ]

    def details(self, sums: Sums) -> Mapping[str, Tensor]:
        measured = {key: part.without_leads(part.amo, sums.of(part.statistic)) for key, part in self.components.items()}
        if self.fixed_amo is None:
            return measured
        return {key: torch.full_like(amo, self.fixed_amo[key]) for key, amo in measured.items()}

    def score(self, sums: Sums) -> Tensor:
        amo = self.details(sums)
        shares = [
            ratio(part.without_leads(part.score, sums.of(part.statistic)), amo[key])
            for key, part in self.components.items()
        ]
        return torch.stack(shares).mean(0)

    def review(self, sums: Sums) -> Iterator[str]:
        found = [message for part in self.components.values() for message in part.review(sums.of(part.statistic))]
        yield from found
        if not found and (zero := [key for key, amo in self.details(sums).items() if not amo.any()]):
            yield f"The measured AMO of {zero[0]!r} is 0, so {type(self).__name__} is NaN. Fix the AMOs with `amo=`."


class PEM(_CombinedMetric):
    """Precipitation error measure: the mean of score / AMO over MPPE, HRRE, CPMSE and AMMD. From 0 up; 0 is perfect.

    It is formed from the overall components, so it has no lead axis. A result's `details` has the AMOs used.

    Args:
        amo: A dict of component to AMO, such as the `details` of another result. By default they are measured
            from the targets in the same pass. Fix them to compare across test sets.
        reduction: As for `HRRE`.
        scope: As for `CPMSE`.

    Source: Chen et al. 2020.
    """

    keys = ("mppe", "hrre", "cpmse", "ammd")


class PDEM(_CombinedMetric):
    """Precipitation dynamics error measure: the mean of score / AMO over HRTS and CMD. From 0 up; 0 is perfect.

    It has no lead axis, and takes `amo` as `PEM` does.

    Source: Chen et al. 2020.
    """

    keys = ("hrts", "cmd")
