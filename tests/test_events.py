"""Contingency scores, FSS, and the SEVIR and nowcast presets."""

import math

import numpy as np
import pytest
import torch
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scores.spatial import fss_2d

import stfmetrics as stf
from tests import reference
from tests.catalogue import assert_same, drifting_fields, scored
from tests.reference import assert_matches

# From NumPy, Earthformer's code, and PreDiff's.
FORMULA_VALUES = {
    "standard": {
        "csi": [0.956245898, 0.842004346, 0.690001102, 0.614577778, 0.543875147, 0.249360614],
        "csi_m": 0.649344148,
    },
    "earthformer": {
        "csi": [0.957490981, 0.844656467, 0.691289723, 0.618914664, 0.545662761, 0.252100796],
        "pod": [0.958748221, 0.857530355, 0.738984227, 0.682377815, 0.609724879, 0.299999952],
        "csi_m": 0.651685899,
        "csi_m_per_lead": [0.696639831, 0.658516814, 0.603727122],
    },
    "prediff": {"csi_m_pool4": 0.698455354, "csi_m_pool16": 0.812702169},
}
SCALINGS = {
    "bytes": (lambda x: x.byte(), {}),
    "bfloat16 bytes": (lambda x: x.bfloat16(), {}),
    "k / 255": (lambda x: x / 255, {"data_range": 1}),
    "k * (1 / 255)": (lambda x: x * (1 / 255), {"data_range": 1}),
    "widened": (lambda x: (x * (1 / 255)).double(), {"data_range": 1}),
    "float16": (lambda x: (x / 255).half(), {"data_range": 1}),
    "bfloat16": (lambda x: (x / 255).bfloat16(), {"data_range": 1}),
    "from -1 to 1": (lambda x: x / 255 * 2 - 1, {"denormalize": (127.5, 127.5)}),
}


class GuardedMeanCSI(stf.MeanCSI):
    """With PreDiff's 1e-4 in the denominator, which shows at 2e-6 on the few dozen pooled blocks of a small case."""

    def score(self, table):
        return (table.hits / (table.forecast + table.misses + 1e-4)).mean(-1)


def assert_sevir(fields, expected, scaling):
    convert, options = SCALINGS[scaling]
    for source, values in expected.items():
        suite = stf.presets.sevir(protocol="standard" if source == "standard" else "earthformer", **options)
        if source == "prediff":
            suite = stf.Suite(
                {key: GuardedMeanCSI(**suite[key].given_options) for key in values} | {"csi_m": suite["csi_m"]}
            )
        result = scored(suite, *(convert(torch.from_numpy(field)) for field in fields)).result()
        found = result.overall | {"csi_m_per_lead": result.per_lead["csi_m"]}
        for key, value in values.items():
            assert_matches(found[key], value)


@pytest.mark.parametrize("scaling", SCALINGS)
def test_sevir_matches_earthformer_however_the_bytes_are_scaled(scaling):
    assert_sevir(reference.vil_formula(), FORMULA_VALUES, scaling)


def test_sevir_compiled(compiled):
    assert_sevir(reference.vil_formula(), FORMULA_VALUES, "k * (1 / 255)")


def test_sevir_on_real_radar(data, reference_values):
    fields = [np.float32(np.floor(70 * np.log1p(np.float64(x))).clip(0, 255)) for x in reference.radar_real(data)]
    assert_sevir(fields, reference_values["vil_real"], "bytes")


def test_earthformer_errors_are_on_the_unit_scale_and_time_may_come_last():
    preds, target = (x[0].transpose(1, 2, 3, 0) for x in reference.vil_formula())
    values = scored(stf.presets.sevir(protocol="earthformer", layout="CHWT"), preds, target).compute()
    assert_matches(values["mse"], np.square((np.float64(preds) - target) / 255).mean((0, 1, 2)))


def test_nowcast_matches_pysteps_on_real_radar(data, reference_values):
    fields, expected = reference.radar_real(data), reference_values["radar_real"]["pysteps"]
    events, windows = {"thresholds": [1, 5]}, [5, 16, 33]
    values = scored(stf.presets.nowcast(windows=windows, **events), *fields).compute()
    values |= {"bias": values["frequency_bias"], "sedi": stf.SEDI(**events)(*fields)}
    fss = stf.FSS(windows=windows, inclusive=True, **events)(*fields)
    for index, level in enumerate([1, 5]):
        for name in ("CSI", "POD", "FAR", "HSS", "ETS", "BIAS", "SEDI"):
            assert_matches(values[name.lower()][:, index], expected[f"{name}(>{level})"])
        for place, size in enumerate(windows):
            assert_matches(fss[:, index, place], expected[f"FSS(>={level}, window={size})"])


def test_each_formula_on_a_known_table():
    h, m, f, r = 3, 1, 2, 4
    preds, target = (
        torch.tensor(values).repeat_interleave(torch.tensor([h, m, f, r])) for values in ([1, 0, 1, 0], [1, 1, 0, 0])
    )
    logs = np.log([1 / 3, 3 / 4, 1 / 4, 2 / 3])
    for cls, expected in {
        stf.CSI: 3 / 6,
        stf.POD: 3 / 4,
        stf.FAR: 2 / 5,
        stf.POFD: 2 / 6,
        stf.FrequencyBias: 5 / 4,
        stf.PeirceSkillScore: 3 / 4 - 2 / 6,
        stf.HSS: 2 * (12 - 2) / (4 * 5 + 5 * 6),
        stf.ETS: (3 - 2) / (6 - 2),
        stf.SEDI: logs @ [1, -1, 1, -1] / logs.sum(),
    }.items():
        assert_matches(cls(thresholds=0, layout="B")(preds, target), [expected])


def test_with_no_event_a_score_is_nan_and_mean_csi_counts_zero():
    dry = torch.zeros(1, 1, 1, 4, 4)
    assert all(cls(thresholds=1)(dry + 2, dry).isnan() for cls in (stf.POD, stf.FrequencyBias, stf.SEDI))
    assert all(cls(thresholds=1)(dry, dry).isnan() for cls in (stf.CSI, stf.FAR, stf.HSS, stf.ETS))
    assert stf.FSS(thresholds=1, windows=3)(dry, dry).isnan()
    assert_matches(stf.MeanCSI()(dry + 100, dry + 100), [2 / 6])


@given(seed=st.integers(0, 10**6), pool=st.integers(1, 5), level=st.integers(-3, 3), inclusive=st.booleans())
def test_pooling_ignores_excluded_cells(seed, pool, level, inclusive):
    random = np.random.default_rng(seed)
    fields = random.integers(-30, 5, (2, 23, 17)).astype("f4")
    gaps = random.random((23, 17)) < 0.6
    blocks = np.where(gaps, -np.inf, fields)[:, : 23 // pool * pool, : 17 // pool * pool]
    maxima = blocks.reshape(2, 23 // pool, pool, 17 // pool, pool).max((2, 4))
    p, t = (np.greater_equal if inclusive else np.greater)(maxima[:, maxima[1] > -np.inf], level)
    metric = stf.POFD(thresholds=level, pool=pool, inclusive=inclusive, layout="HW")
    assert_same(metric(fields[0], np.where(gaps, np.nan, fields[1])), [(p & ~t).sum() / (~t).sum()])


@given(seed=st.integers(0, 10**6), windows=st.lists(st.integers(1, 30), min_size=1, max_size=4, unique=True))
def test_fss_with_gaps_equals_a_slow_oracle(seed, windows):
    random = np.random.default_rng(seed)
    fields, valid = random.random((2, 9, 12)), random.random((9, 12)) > 0.2
    expected = []
    for size in windows:
        f, o = np.transpose(
            [
                ((fields > 0.5) & valid)[
                    :, max(y - size // 2, 0) : y + (size + 1) // 2, max(x - size // 2, 0) : x + (size + 1) // 2
                ].sum((1, 2))
                for y, x in np.argwhere(valid)
            ]
        )
        expected.append(1 - ((f - o) ** 2).sum() / (f**2 + o**2).sum())
    assert_matches(stf.FSS(thresholds=0.5, windows=windows, layout="HW", mask=valid)(*fields)[0], expected)


@pytest.mark.parametrize("size", [1, 4, 9])
def test_valid_fss_equals_scores_and_skips_windows_with_gaps(size):
    preds, target = drifting_fields(3, 2)
    labelled = (xr.DataArray(x[..., 5:].numpy(), dims=tuple("btcyx")) for x in (preds, target))
    expected = fss_2d(
        *labelled, event_threshold=0.5, window_size=(size, size), spatial_dims=("y", "x"), preserve_dims=["t"]
    )
    metric = stf.FSS(thresholds=0.5, windows=size, padding="valid")
    assert_matches(metric(preds[..., 5:], target[..., 5:]), expected)
    target[..., :5] = math.nan
    assert_matches(metric(preds, target), expected)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (stf.CSI, "`thresholds` must be"),
        (lambda: stf.CSI(thresholds=[]), "at least one"),
        (lambda: stf.CSI(thresholds=math.nan), "finite"),
        (lambda: stf.CSI(thresholds=1, pool=25), "smaller than `pool=25`"),
        (lambda: stf.FSS(thresholds=1), "`windows` must be"),
        (lambda: stf.FSS(thresholds=1, windows=25, padding="valid"), "smaller than"),
    ],
)
def test_bad_options(build, cause):
    with pytest.raises(ValueError, match=cause):
        build().update(*drifting_fields(1, 1))


@pytest.mark.parametrize("window", [63, 64, 101])
def test_fss_with_large_full_windows(window):
    preds, target = (torch.rand(2, 110, 120, generator=torch.Generator().manual_seed(0)) > 0.02).double()
    preds[:80, :80], target[:70, :90], target[90:] = 1, 1, 0
    f, o = (torch.nn.functional.avg_pool2d(x[None], window, 1) for x in (preds, target))
    metric = stf.FSS(thresholds=0.5, windows=window, padding="valid", layout="HW")
    assert_matches(1 - metric(preds.float(), target.float()), (f - o).square().sum() / (f * f + o * o).sum(), 1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_an_undefined_score_is_nan_with_weights_too(seed):
    generator = torch.Generator().manual_seed(seed)
    target, chance, by_cell = (10 * torch.rand(8, 1, 1, 32, 32, generator=generator) for _ in range(3))
    never_rightly_dry = torch.where((target <= 5) | (chance > 3), 9.0, 0.0)
    for options, keywords in [
        ({"weights": stf.latitude_weights(torch.linspace(-90, 90, 32))}, {}),
        ({}, {"sample_weight": by_cell}),
        ({}, {"sample_weight": by_cell[:, 0, 0, 0, 0]}),
    ]:
        assert stf.SEDI(thresholds=5.0, **options)(never_rightly_dry, target, **keywords).isnan()
        assert stf.POFD(thresholds=5.0, **options)(never_rightly_dry, target, **keywords) == 1


def test_a_window_far_larger_than_the_grid_is_refused():
    ones = torch.ones(1, 1, 1, 8, 8)
    assert stf.FSS(thresholds=0.5, windows=255)(ones, ones) == 1
    for metric in (
        stf.FSS(thresholds=0.5, windows=[3, 10**9]),
        stf.SSIM(data_range=1.0, window_size=10**9 + 1, padding="zeros"),
        stf.seaice.FractionalSkillScorePerForecastDay(neighbourhood_size=257),
    ):
        with pytest.raises(ValueError, match="far smaller than"):
            metric.update(ones, ones)
