"""The results of several models as datasets, and the scores that a user picks from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import xarray as xr

from stfmetrics.core import options
from stfmetrics.report.dataset import to_dataset
from stfmetrics.report.estimates import Estimate
from stfmetrics.report.labels import OVERALL, with_unit
from stfmetrics.report.ranking import against
from stfmetrics.results.combine import comparable, unlike_settings
from stfmetrics.results.result import Result

Results = Result | Mapping[str, Result]
Keys = str | Sequence[str] | None
#: The name of a result that is given alone.
LONE_MODEL = "forecast"
_USUAL_BASELINES = ("persistence", "climatology")


@dataclass(frozen=True, eq=False)
class Lineup:
    #: Each model's `to_xarray()`.
    datasets: Mapping[str, xr.Dataset]
    keys: list[str]
    #: The keys that every model resampled with the same draws.
    paired: list[str] = field(default_factory=list)
    #: Why a key is not the same score for every model, so that none can be called the better.
    unlike: Mapping[str, str] = field(default_factory=dict)
    _estimates: dict[tuple[Any, ...], Estimate] = field(default_factory=dict)

    @classmethod
    def unchecked(cls, results: Results | xr.Dataset, keys: Keys, units: str | None) -> "Lineup":
        """Models to be shown together, and not ranked. They may come from a scores.nc."""
        if not isinstance(results, xr.Dataset):
            named = by_name(results, keys)
            return cls({model: to_dataset(one, units) for model, one in named.items()}, _keys(named))
        known = list(dict.fromkeys(one.attrs["key"] for one in results.data_vars.values() if "key" in one.attrs))
        if not known:
            raise ValueError("The dataset holds no scores. Pass results, their `to_xarray()`, or a recent scores.nc.")
        models = results["model"].values.tolist() if "model" in results.dims else []
        datasets = {str(model): results.sel(model=model, drop=True) for model in models} or {LONE_MODEL: results}
        return cls(datasets, _chosen(keys, known))

    @classmethod
    def compared(cls, results: Results, keys: Keys, units: str | None, *, strict: bool = True) -> "Lineup":
        """Models of the same samples and cells. If `strict`, their scores must have the same settings too."""
        named = comparable(by_name(results, keys))
        (name, first), *others = named.items()
        unlike = {
            key: message
            for model, other in others
            for key, message in unlike_settings(first, other, f"The results {name!r} and {model!r}").items()
        }
        if strict and unlike:
            raise ValueError(next(iter(unlike.values())))
        draws = {
            key: {(one.scores[key].settings["bootstrap"], one.scores[key].settings["seed"]) for one in named.values()}
            for key, score in first.scores.items()
            if score.replicates is not None
        }
        paired = [key for key, found in draws.items() if others and len(found) == 1 and key not in unlike]
        datasets = {model: to_dataset(one, units, replicates=True) for model, one in named.items()}
        return cls(datasets, _keys(named), paired, unlike)

    @property
    def models(self) -> list[str]:
        return list(self.datasets)

    def estimate(self, key: str, *, overall: bool) -> Estimate:
        if (key, overall) not in self._estimates:
            found = Estimate.of(self.datasets, key, overall=overall, paired=key in self.paired)
            self._estimates[key, overall] = replace(found, better="", perfect=None) if key in self.unlike else found
        return self._estimates[key, overall]

    def against(self, key: str, baseline: str, *, overall: bool) -> Estimate:
        if (key, overall, baseline) not in self._estimates:
            self._estimates[key, overall, baseline] = against(self.estimate(key, overall=overall), baseline)
        return self._estimates[key, overall, baseline]

    def picked(self, key: str, labels: Mapping[str, Any], *, overall: bool, baseline: str | None = None) -> Estimate:
        """A score at some labels, or its differences from a baseline. `overall` holds unless they name a lead."""
        lead = labels.get("lead")
        overall = overall if lead is None else isinstance(lead, str) and lead == OVERALL
        whole = self.estimate(key, overall=overall).pick({axis: x for axis, x in labels.items() if axis != "model"})
        shown = whole.pick({"model": labels["model"]}) if "model" in labels else whole
        if baseline is None:
            return shown
        if not (others := [model for model in shown.models if model != self.baseline(baseline)]):
            raise ValueError(
                f"There is no model to hold against the baseline {baseline!r}. "
                'Pass both, as in {"unet": result, "persistence": other}.'
            )
        return against(whole, baseline).pick({"model": others})

    def keys_with(self, labels: Mapping[str, Any], *more_axes: str) -> list[str]:
        """The keys, less those that lack a label which others have, as a score of rain lacks the other channels."""
        estimates = [self.estimate(key, overall=True) for key in self.keys]
        axes = dict.fromkeys(["model", "lead", *(axis for estimate in estimates for axis in estimate.axes)])
        if unknown := [name for name in (*labels, *more_axes) if name not in axes]:
            raise ValueError(
                f"There is no axis {unknown[0]!r} in {', '.join(self.keys)}. Choose from {', '.join(map(repr, axes))}."
            )
        for axis, given in labels.items():
            if having := [one for one in estimates if axis in one.axes and one.has(axis, given)]:
                estimates = [one for one in estimates if axis not in one.axes or one in having]
        return [estimate.key for estimate in estimates]

    def baseline(self, given: str | None) -> str:
        """The model that the others are held against: persistence, climatology or the first, unless one is named."""
        if given is not None:
            return options.choice(given, "baseline", self.models)
        return next((name for name in _USUAL_BASELINES if name in self.datasets), self.models[0])

    def lead_unit(self, given: str | None) -> str | None:
        first = next(iter(self.datasets.values()))
        return given or (first["lead"].attrs.get("units") if "lead" in first.coords else None)

    def lead_title(self, given: str | None) -> str:
        return with_unit("lead", self.lead_unit(given))


def _keys(results: Mapping[str, Result]) -> list[str]:
    return list(next(iter(results.values())).scores)


def _chosen(keys: Keys, known: list[str]) -> list[str]:
    return known if keys is None else list(options.one_or_many(keys, "keys", partial(options.choice, choices=known))[0])


def by_name(results: Results, keys: Keys) -> dict[str, Result]:
    """A user's results by name, checked, and with only the chosen scores."""
    named = {LONE_MODEL: results} if isinstance(results, Result) else results
    if not isinstance(named, Mapping) or not named:
        raise ValueError('`results` must be a dict of model name to result, such as {"model": suite.result()}.')
    for model, result in named.items():
        if not isinstance(model, str) or not isinstance(result, Result):
            raise ValueError(f"`results[{model!r}]` must be a Result under a name that is text. Call `result()`.")
    chosen = _chosen(keys, list(dict.fromkeys(key for result in named.values() for key in result.scores)))
    for model, result in named.items():
        if missing := [key for key in chosen if key not in result.scores]:
            raise ValueError(
                f"The result {model!r} has no {missing[0]!r}, and another has. "
                "Give all the same scores, or name the `keys` that they share."
            )
    return {model: replace(one, scores={key: one.scores[key] for key in chosen}) for model, one in named.items()}
