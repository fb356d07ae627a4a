"""Finds every exported metric, and builds it with options and data that suit any of them."""

import inspect
from dataclasses import dataclass, field
from functools import partial

import torch

import stfmetrics as stf
from stfmetrics.metrics.threshold_means import MeanHSS

GRID = (24, 48)
MEMBERS = 3
# By the name of a constructor's keyword.
REQUIRED = {
    "data_range": 1.0,
    "thresholds": [0.3, 0.6],
    "windows": [1, 4],
    "quantiles": [0.5, 0.9],
    "bins": torch.linspace(-0.5, 1.5, 81),
    "climatology": torch.full((1, 1, 1, 1, 1), 0.4),
    "heavy_threshold": 0.7,
    "dry_fraction": 0.4,
    "wind": (0, 1),
}


def frame_error(preds, target):
    return (preds - target).abs().mean((1, 2, 3))


class SmallNetwork(torch.nn.Module):
    """It stands for LPIPS's, with the same weights each time, and dropout that shows whether it is in eval mode."""

    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3, stride=3), torch.nn.Dropout(), torch.nn.Tanh())
        for weights in self.parameters():
            weights.data = torch.arange(weights.numel(), dtype=torch.float32).sin().view_as(weights) / 4

    def forward(self, first, second):
        return (self.layers(first) - self.layers(second)).square().mean((1, 2, 3), keepdim=True)


# By class, where a keyword is optional for others.
REQUIRED_BY = {
    "ZonalSpectrum": {"lat": torch.linspace(-86, 86, GRID[0])},
    "MultiScaleSSIM": {"exponents": [0.4, 0.6], "window_size": 3},
    "FrameScore": {"function": frame_error, "fill": 0},
    "LPIPS": {"net": SmallNetwork(), "fill": 0},
}
STATED = {"probabilities": True, "thresholds": [0.6], "bins": 7}


def exported_metrics():
    modules = (stf, stf.seaice, stf.rainnet, stf.enso, stf.weather)
    found = (getattr(module, name) for module in modules for name in module.__all__)
    metrics = [cls for cls in found if inspect.isclass(cls) and issubclass(cls, stf.BaseDailyMetric)]
    return [cls for cls in metrics if not cls.__name__.endswith(("Metric", "Mixin"))]


@dataclass(frozen=True)
class Case:
    cls: type
    options: dict = field(default_factory=dict)

    def __str__(self):
        return "-".join([self.cls.__name__, *self.options])

    @property
    def is_ensemble(self):
        return "M" in self.layout

    @property
    def layout(self):
        return "BTCHW" if "probabilities" in self.options else self.cls.default_layout

    @property
    def keywords(self):
        constructors = (vars(base).get("__init__") for base in self.cls.__mro__)
        keywords = {name for init in constructors if init for name in inspect.signature(init).parameters}
        keywords -= {"bins"} if "probabilities" in keywords else set()
        return keywords - {"data_range"} if "max_val" in keywords else keywords

    @property
    def channels(self):
        return 2 if "wind" in self.keywords else 1

    @property
    def takes_masks(self):
        return "mask" not in getattr(self.cls, "refuses", {})

    def masking(self, mask):
        """A mask, or None for a score of whole frames."""
        return mask if self.takes_masks else None

    def build(self, **options):
        required = {name: value for name, value in REQUIRED.items() if name in self.keywords}
        return self.cls(**required | REQUIRED_BY.get(self.cls.__name__, {}) | self.options | options)

    def data(self, samples=5, leads=4, seed=0, grid=GRID):
        return drifting_fields(samples, leads, grid, MEMBERS if self.is_ensemble else None, seed, self.channels)


CASES = [Case(cls) for cls in exported_metrics()]
# Options that take another path through a statistic.
VARIANTS = [
    Case(stf.CSI, {"pool": 5, "inclusive": True}),
    Case(stf.CSI, {"below": True}),
    Case(stf.FSS, {"padding": "valid"}),
    Case(stf.AnomalyCorrelation, {"average": "frames"}),
    Case(stf.MAE, {"reduction": "frame_sum", "rescale": 1.0, "clip": True, "as_bytes": True}),
    Case(stf.CRPS, {"fair": True}),
    Case(stf.CRPS, {"pool": 3, "stride": 2, "above": 0.3, "alpha": 0.9}),
    Case(stf.CRPS, {"pool": 2, "pooling": "mean", "gaussian": True}),
    Case(stf.CRPS, {"gaussian": True, "below": 0.6}),
    Case(stf.BrierScore, STATED),
    Case(stf.Reliability, STATED),
    Case(MeanHSS, {"over_leads": "mean"}),
    Case(stf.rainnet.CPMSE, {"scope": "record"}),
    Case(stf.rainnet.CMD, {"system": "largest"}),
    Case(stf.seaice.FractionalSkillScorePerForecastDay, {"neighbourhood_size": [3, 9]}),
    Case(stf.seaice.DistanceAveragedIceEdgeErrorPerForecastDay, {"edge_length": "melsom"}),
]


def _family(case):
    module = case.cls.__module__.split(".")
    if case.is_ensemble:
        return "ensembles"
    if module[1] == "metrics":
        # The events are also tried with `denormalize`, which probabilities refuse.
        return "events" if "thresholds" in case.keywords and "probabilities" not in case.options else "fields"
    # A wind has two channels.
    return "wind" if case.channels > 1 else "fields" if module[1] == "weather" else module[1]


# Metrics that are compiled together, since each build takes seconds.
FAMILIES = sorted({_family(case) for case in CASES})


def family_with_data(family, **options):
    """A suite, and fields with gaps and with junk on land."""
    cases = [case for case in CASES + VARIANTS if _family(case) == family and case.takes_masks]
    preds, target = cases[0].data()
    target[..., 3, 30] = target[1, 2, :, 12, 25] = preds[..., coast()] = torch.nan
    return stf.Suite({str(case): case.build(land_mask=coast(), **options) for case in cases}), preds, target


def is_compiled(metric):
    """Whether all that can be compiled is, for the batches seen."""
    statistic_sets = metric.statistic_sets if isinstance(metric, stf.Suite) else [metric.statistic_set]
    plans = [
        plan for statistic_set in statistic_sets for planned in statistic_set.plans.values() for plan, _ in planned
    ]
    plans = [plan for plan in plans if all(statistic.compilable for statistic in plan.measurer.statistics)]
    return bool(plans) and all(plan.compilation.function for plan in plans)


def drifting_fields(samples, leads, grid=GRID, members=None, seed=0, channels=1):
    """Noisy waves in [0, 1] that drift with the lead, and a forecast that drifts too fast. Laid out as B[M]TCHW."""
    generator = torch.Generator().manual_seed(seed)
    phase = 6 * torch.rand(samples, 1, channels, 1, 1, generator=generator)
    lead = torch.arange(leads).view(-1, 1, 1, 1)
    rows, columns = torch.arange(grid[0])[:, None], torch.arange(grid[1])

    def waves(speed):
        smooth = 0.4 + 0.5 * torch.sin(rows / 5 + phase + speed * lead) * torch.cos(columns / 7 - phase + 0.2 * lead)
        return (smooth + 0.05 * torch.randn(smooth.shape, generator=generator)).clamp(0, 1)

    target = waves(0.3)
    preds = waves(0.45) if members is None else torch.stack([waves(0.35 + m / members / 4) for m in range(members)], 1)
    return preds, target


def coast(grid=GRID):
    """A land mask."""
    land = torch.zeros(grid, dtype=torch.bool)
    land[: grid[0] // 5, : grid[1] // 4] = land[11, 20] = True
    return land


def halves(grid=GRID):
    """Regions that overlap."""
    rows, columns = torch.meshgrid(torch.arange(grid[0]), torch.arange(grid[1]), indexing="ij")
    return {"west": columns < 0.6 * grid[1], "south": rows >= 0.4 * grid[0]}


def scored(metric, preds, target, **keywords):
    metric.update(preds, target, **keywords)
    return metric


def assert_same(actual, expected, rtol=1e-6):
    """Equal to `rtol` of each value, or of the largest, since a signed score may be near 0."""
    actual, expected = torch.as_tensor(actual).cpu().double(), torch.as_tensor(expected).cpu().double()
    finite = expected[expected.isfinite()]
    scale = float(finite.abs().max()) if len(finite) else 0.0
    torch.testing.assert_close(actual, expected, rtol=rtol, atol=rtol * scale + 1e-9, equal_nan=True)


def assert_same_scores(actual, expected, rtol=1e-6):
    assert expected.overall().isfinite().any()
    assert_same(actual.compute(), expected.compute(), rtol)
    assert_same(actual.overall(), expected.overall(), rtol)


def with_further_options():
    """A suite for three channels: maps, selections, an average over frames, and a wind."""
    members = {
        "map": partial(stf.Correlation, per_cell=True, select=[2, 0]),
        "csi": partial(stf.CSI, thresholds=0.5, below=True, select=1, average="frames"),
        "wind": partial(stf.weather.WindVectorRMSE, wind=(0, 2), per_cell=True),
    }
    return stf.Suite(members, land_mask=coast())
