import math

import numpy as np
import pytest
import torch
from scipy import ndimage

import stfmetrics as stf
from stfmetrics import rainnet
from tests import reference
from tests.catalogue import assert_same, scored
from tests.reference import assert_matches

AMO = {"mppe": 10, "hrre": 500, "cpmse": 2, "ammd": math.pi / 2, "hrts": 4, "cmd": 40}


def blob(start=(10, 10), velocity=(0, 1), leads=5):
    rain = torch.zeros(1, leads, 1, 40, 50)
    for lead in range(leads):
        row, column = (origin + lead * speed for origin, speed in zip(start, velocity, strict=True))
        rain[0, lead, 0, row : row + 3, column : column + 4] = torch.arange(3.0, 15).view(3, 4) * 1.1
    return rain


def overall(preds, target, **options):
    return {key: value.item() for key, value in scored(stf.presets.rainnet(**options), preds, target).overall().items()}


def test_identical_fields_score_zero():
    assert set(overall(blob(), blob()).values()) == {0}


@pytest.mark.parametrize(("dtype", "rounding"), [(torch.float32, 1e-6), (torch.float64, 1e-9)])
def test_a_displaced_blob(dtype, rounding):
    values = overall(blob((13, 14)).to(dtype), blob().to(dtype))
    assert values["cmd"] == pytest.approx(20)
    assert [values[key] for key in ("mppe", "hrre", "hrts", "ammd")] == pytest.approx([0] * 4, abs=rounding)


def test_east_against_north():
    values = overall(blob(velocity=(-1, 0)), blob())
    assert (values["ammd"], values["hrts"]) == pytest.approx((math.pi / 2, 4 * 2**0.5))
    assert overall(blob(velocity=(0, 0)), blob())["ammd"] == math.pi / 2


def test_a_constant_bias():
    assert_matches(rainnet.CPMSE()(blob() + 0.5, blob()), 0.25 * np.arange(1, 6))
    assert overall(blob() + 0.5, blob())["cpmse"] == pytest.approx(5 * 0.25)


def test_a_record_cut_into_batches_is_one_long_sample():
    preds, target = blob((11, 9), leads=12) + 0.25, blob(leads=12)
    record = rainnet.CPMSE(scope="record")
    for part in (slice(0, 4), slice(4, 12)):
        record.update(*(x[:, part].reshape(-1, 2, 1, 40, 50) for x in (preds, target)))
    assert_same(record.compute(), scored(rainnet.CPMSE(), preds, target).overall())


def slow_components(preds, target, largest):
    """Each overall component and its AMO, frame by frame in float64."""
    valid = ~np.isnan(target)
    p, t = (np.where(valid, np.float64(x).clip(0), 0) for x in (preds, target))
    leads = p.shape[1]

    def heavy_rain(rain):
        heavy = rain >= 56 / 24
        if largest and heavy.any():
            labels, _ = ndimage.label(heavy, np.ones((3, 3)))
            heavy = labels == np.bincount(labels[heavy]).argmax()
        return rain * heavy

    def centre(*masses):
        return next((complex(*ndimage.center_of_mass(mass)) for mass in masses if mass.any()), np.nan)

    forecast, observed = np.zeros((2, *p.shape[:2]), complex)
    for frame in np.ndindex(p.shape[:2]):
        forecast[frame] = 4 * centre(heavy_rain(p[frame]), p[frame], valid[frame])
        observed[frame] = 4 * centre(heavy_rain(t[frame]))
    area_p, area_t = (16 * (x >= 56 / 24).sum((2, 3)) for x in (p, t))
    step_p, step_t = np.diff(forecast), np.diff(observed)
    peak_p, peak_t = (np.quantile(x[valid], 0.999) for x in (p, t))

    def rms(x):
        return np.sqrt(np.nanmean(np.abs(x) ** 2))

    return {
        "mppe": (abs(peak_p - peak_t), peak_t),
        "hrre": (rms(area_p - area_t), area_t.mean()),
        "cpmse": tuple((x.sum(1)[valid[:, -1]] ** 2).mean() / leads for x in (p - t, t)),
        "ammd": (np.nanmean(np.abs(np.angle(step_p / step_t))), np.pi / 2),
        "hrts": (rms(step_p - step_t), rms(step_t)),
        "cmd": (np.nanmean(np.abs(forecast - observed)), np.sqrt(area_t[area_t > 0] / np.pi).mean()),
    }


@pytest.mark.parametrize(("system", "mode"), [("all", "0"), ("all", "1"), ("largest", "0")])
def test_components_equal_a_slow_oracle_on_real_radar(data, system, mode, monkeypatch):
    monkeypatch.setenv("STFMETRICS_COMPILE", mode)
    record = reference.radar(data)
    preds, target = (x.reshape(3, 4, 640, 710) for x in (np.nan_to_num(record[:12]) * 0.7 - 0.01, record[1:13]))
    preds[1, 2], preds[2, 1], target[0, 3] = preds[1, 2] / 100, 0, target[0, 3] / 100
    result = scored(stf.presets.rainnet(layout="BTHW", system=system), preds, target).result()
    expected = slow_components(preds, target, system == "largest")
    for key, (value, amo) in expected.items():
        assert_matches([result.overall[key], result.details[key]["amo"]], [value, amo], 1e-2 if key == "mppe" else 1e-5)
    for key, parts in (("pem", ["mppe", "hrre", "cpmse", "ammd"]), ("pdem", ["hrts", "cmd"])):
        assert_matches(result.overall[key], np.mean([expected[part][0] / expected[part][1] for part in parts]), 2e-3)
        assert list(result.details[key]) == parts


@pytest.mark.parametrize("quantile", [0.9, 0.99, 0.999, 1.0])
@pytest.mark.parametrize("cells", [50, 10**5])
def test_the_streamed_quantile_is_numpys(quantile, cells):
    rain = np.float32(np.random.default_rng(0).lognormal(0, 1.5, cells) * (np.arange(cells) % 3 == 0))
    for values in (rain, rain.round(1)):
        peak = rainnet.MPPE(quantile=quantile, layout="HW")(values[None] * 0, values[None])
        assert_matches(peak, np.quantile(values, quantile), 2e-3)


def test_the_streamed_quantile_of_real_radar(data):
    record = reference.radar(data)
    metric = rainnet.MPPE(layout="BHW")
    for part in np.array_split(record, 7):
        metric.update(np.zeros_like(part), part)
    assert_matches(metric.overall(), np.nanquantile(record, 0.999), 2e-3)


def test_no_rain_never_beats_a_decent_forecast():
    decent, dry = overall(0.9 * blob((10, 11)), blob()), overall(blob() * 0, blob())
    assert all(decent[key] < dry[key] for key in dry)


def test_with_no_heavy_rain_the_scores_that_need_it_are_nan():
    with pytest.warns(UserWarning, match="no heavy rain") as caught:
        values = overall(blob(), blob() / 100)
    assert len(caught) == 1
    assert {key for key, value in values.items() if math.isnan(value)} == {"cmd", "hrts", "ammd", "pem", "pdem"}


def test_heavy_rain_that_stands_still_has_no_speed_to_divide_by():
    with pytest.warns(UserWarning, match="AMO of 'hrts' is 0"):
        assert scored(rainnet.PDEM(), blob(), blob(velocity=(0, 0))).compute().isnan()


def test_fixed_amos_and_the_combined_scores_on_their_own():
    preds, target = 0.8 * blob((12, 9), (1, 1)), blob()
    values = overall(preds, target, amo=AMO)
    result = scored(rainnet.PEM(amo=AMO), preds, target).result()
    assert result.per_lead == pytest.approx(np.mean([values[key] / AMO[key] for key in rainnet.PEM.keys]))
    assert result.details == {key: AMO[key] for key in rainnet.PEM.keys}
    measured = scored(rainnet.PDEM(), preds, target).result()
    assert rainnet.PDEM(amo=measured.details)(preds, target) == measured.overall


def test_motion_is_labelled_by_the_lead_it_ends_on_and_hrre_has_a_mean_form():
    assert scored(rainnet.HRTS(), blob(), blob()).result().axes == {"lead": (2, 3, 4, 5)}
    preds = blob() * torch.tensor([0, 1, 1, 1, 1]).view(5, 1, 1, 1)
    assert overall(preds, blob(), reduction="mean", only="hrre")["hrre"] == pytest.approx(12 * 16 / 5)


def test_rain_in_the_wrong_unit():
    with pytest.raises(ValueError, match="in mm/h"):
        overall(blob(), blob() * 3600)
    with pytest.warns(UserWarning, match="forecasts' peak"):
        assert math.isnan(overall(blob() * 3600, blob())["mppe"])


@pytest.mark.parametrize(
    ("options", "rain", "cause"),
    [
        ({}, blob().expand(-1, -1, 2, -1, -1), "one channel of rain rate"),
        ({}, blob(leads=1), "at least 2 leads"),
        ({"amo": {"mppe": 1}}, blob(), "AMO of 'hrre' is missing"),
        ({"amo": AMO | {"cmd": 0}}, blob(), r"amo\['cmd'\]` must be a finite number above 0"),
        ({"amo": AMO | {"hrre": math.nan}}, blob(), r"amo\['hrre'\]` must be a finite"),
        ({"scope": "record", "bootstrap": 10}, blob(), "single sample"),
    ],
)
def test_bad_input(options, rain, cause):
    with pytest.raises(ValueError, match=cause):
        overall(rain, rain, **options)


def test_rain_in_si_units_is_not_scored_as_dry():
    with pytest.raises(ValueError, match="mm/h"):
        scored(rainnet.MPPE(), 2 * blob() / 3.6e6, blob() / 3.6e6).compute()
    for metric in (rainnet.MPPE(), rainnet.HRRE()):
        with pytest.warns(UserWarning, match="in mm/h"):
            scored(metric, 2 * blob() / 1000, blob() / 1000).compute()
