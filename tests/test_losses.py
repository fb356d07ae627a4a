"""`metric.loss`: its value, its gradient, and who refuses it."""

import math
import pickle

import pytest
import torch

import stfmetrics as stf
from stfmetrics.engine import measuring
from stfmetrics.measure import distances
from tests.catalogue import CASES, GRID, VARIANTS, Case, assert_same, coast, drifting_fields, halves, scored

SOFT = {"CSI", "MeanCSI", "FSS", "IntegratedIceEdgeErrorPerForecastDay"}
SMOOTH = {"MSE", "RMSE", "MAE", "Bias", "MAEPerForecastDay", "RMSEPerForecastDay", "WindVectorRMSE", "NinoRMSE"}
SMOOTH |= {"SSIM", "SSIMPerForecastDay", "MultiScaleSSIM", "Correlation", "AnomalyCorrelation", "NinoCorrelation"}
SMOOTH |= {"CRPS", "EnergyScore", "LogSpectralDistance"}
FURTHER = [
    Case(stf.RMSE, {"average": "frames"}),
    Case(stf.MAE, {"layout": "BMTCHW"}),
    Case(stf.Correlation, {"layout": "BMTCHW", "members": "each"}),
    Case(stf.CSI, {"thresholds": {"a": torch.linspace(0.2, 0.7, 48).expand(GRID).where(~coast().flip(1), math.nan)}}),
]
ALL = CASES + VARIANTS + FURTHER
LOSSES = [case for case in ALL if case.cls.__name__ in SOFT | SMOOTH and "as_bytes" not in case.options]
every_loss = pytest.mark.parametrize("case", LOSSES, ids=str)


def build(case, softness=0.05, **options):
    return case.build(**options, **{"softness": softness} if case.cls.__name__ in SOFT else {})


def data(case, samples=3):
    members = 3 if "M" in case.options.get("layout", case.layout) else None
    return drifting_fields(samples, 4, members=members, channels=case.channels)


def with_members(preds, values):
    return (values[:, None] if preds.ndim == 6 else values).expand_as(preds)


def gradient(metric, preds, target, **keywords):
    preds = preds.clone().requires_grad_()
    loss = metric.loss(preds, target, **keywords)
    loss.backward()
    return loss.detach(), preds.grad


def all_options(case):
    options = {"land_mask": coast(), "regions": halves(), "weights": torch.linspace(1, 2, GRID[0])[:, None]}
    return {name: value for name, value in options.items() if name not in case.cls.refuses}


@pytest.mark.parametrize("case", [case for case in ALL if not any(case is one for one in LOSSES)], ids=str)
def test_the_others_refuse_and_say_why(case):
    with pytest.raises(ValueError, match=r"is not a loss: \w+ .{20}"):
        case.build().loss(*case.data())


@every_loss
def test_a_loss_is_its_scores_distance_from_perfect_and_changes_no_state(case):
    preds, target = data(case)
    target[1, 2, :, 12, 25] = math.nan
    metric, keywords = build(case, 1e-9, **all_options(case)), {"sample_weight": [1.0, 3.0, 0.5]}
    loss, _ = gradient(metric, preds, target, **keywords)
    assert (loss.dtype, loss.shape, metric.update_count, metric.metric_state) == (torch.float32, (), 0, {})
    assert_same(loss, (scored(metric, preds, target, **keywords).overall() - metric.perfect).abs().nanmean(), 1e-5)
    with torch.inference_mode():
        assert_same(pickle.loads(pickle.dumps(metric)).loss(preds, target, **keywords), loss)


@every_loss
@pytest.mark.parametrize("plain", [True, False], ids=["bare", "with options"])
def test_gradcheck(case, plain, monkeypatch):
    preds, target = (x.double() for x in data(case, samples=4))
    # Off the ties and kinks that clipping to [0, 1] made.
    preds = preds + 0.01 * torch.rand(preds.shape, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    metric = build(case) if plain else build(case, denormalize=(0.01, 0.9), **all_options(case))
    if not plain:
        monkeypatch.setattr(measuring, "_MAP_BYTES", 30_000)
        target[1, 2, :, 12, 25] = math.nan
    torch.manual_seed(0)
    scale = 1 / metric.loss(preds, target)
    # Fast mode multiplies `atol` by the count of values, so it is tiny here.
    assert torch.autograd.gradcheck(
        lambda x: scale * metric.loss(x, target), preds.requires_grad_(), fast_mode=True, atol=1e-10, rtol=1e-4
    )


@every_loss
def test_gradients_are_finite_on_perfect_dry_and_unobserved_frames(case):
    preds, target = data(case)
    perfect, metric = with_members(preds, target), build(case, 1e-3)
    for fields in [(perfect, target), (0 * preds, 0 * target), (preds, 0 * target), (0 * preds, target)]:
        loss, found = gradient(metric, *fields)
        # A forecast with no power at all is infinitely far from the truth's spectrum.
        assert found.isfinite().all() and (loss.isfinite() or loss == metric(*fields).mean() == math.inf)
    assert gradient(metric, perfect, target)[0] < 0.01
    assert not any(x.any() for x in gradient(metric, preds, target * math.nan))


@every_loss
@pytest.mark.parametrize("junk", [math.nan, math.inf, 1e30])
def test_excluded_cells_get_no_gradient_and_change_none(case, junk):
    preds, target = data(case, samples=4)
    target[1, 2, :, 12, 25] = math.nan
    metric, keywords = build(case, land_mask=coast()), {"sample_weight": [1, 1, 1, 0], "mask": ~coast().flip(0)}
    excluded = target.isnan() | coast() | coast().flip(0)
    excluded[3] = True
    clean = gradient(metric, preds, target, **keywords)
    dirty = preds.masked_fill(with_members(preds, excluded), junk), target.masked_fill(coast(), junk)
    loss, found = gradient(metric, *dirty, **keywords)
    assert found.any() and not found[with_members(preds, excluded)].any()
    assert_same(loss, clean[0])
    assert_same(found, clean[1], 1e-5)
    preds[0, ..., 11, 22] = math.nan
    assert metric.loss(preds, target).isnan()


@every_loss
def test_under_autocast_after_inference_mode_and_with_no_wait_for_a_device(case):
    preds, target = data(case)
    metric = build(case, denormalize=(0.0, 0.987), land_mask=coast().flip(1))
    with torch.inference_mode():
        metric.update(preds, target)
        metric.loss(preds, target)
    expected = gradient(metric, preds, target)
    with torch.autocast("cpu"):
        found = gradient(metric, preds, target)
        loss, coarse = gradient(metric, preds.bfloat16(), target)
    assert_same(found[0], expected[0], 0)
    assert_same(found[1], expected[1], 0)
    assert loss.dtype == torch.float32 and coarse.dtype == torch.bfloat16 and coarse.isfinite().all()
    assert gradient(metric, preds.to("meta"), target.to("meta"))[1].is_meta


def test_the_forms_of_an_accelerator_give_the_same_gradients(monkeypatch):
    expected = [gradient(build(case, **all_options(case)), *data(case)) for case in LOSSES]
    made = measuring.FrameFormat
    monkeypatch.setattr(measuring, "FrameFormat", lambda *first, **rest: made(*first[:4], True, **rest))
    for case, (loss, right) in zip(LOSSES, expected, strict=True):
        # Another seed makes other plans.
        found = gradient(build(case, seed=17, **all_options(case)), *data(case))
        assert_same(found[0], loss, 1e-5)
        assert_same(found[1], right, 1e-3)


def test_inside_a_compiled_step():
    preds, target = drifting_fields(2, 2)
    ssim, fss = stf.SSIM(data_range=1), stf.FSS(thresholds=0.5, windows=3)

    def step(gain):
        return ssim.loss(preds * gain, target) + 2 * fss.loss(preds * gain, target, softness=0.1)

    gain = torch.tensor(0.9, requires_grad=True)
    found, expected = (torch.autograd.grad(f(gain), gain)[0] for f in (torch.compile(step, backend="aot_eager"), step))
    assert expected != 0
    assert_same(found, expected)


@pytest.mark.parametrize("most", [2, 64])
def test_crps_has_the_gradient_of_its_formula(most, monkeypatch):
    monkeypatch.setattr(distances, "_MOST_PAIRED", most)
    members, target = drifting_fields(2, 1, members=7)
    members = members.requires_grad_() if most > 2 else (members + torch.rand(members.shape)).requires_grad_()
    slow = (members - target[:, None]).abs().mean() - (members[:, None] - members[:, :, None]).abs().mean() * 7 / 12
    assert_same(gradient(stf.CRPS(fair=True), members.detach(), target)[1], torch.autograd.grad(slow, members)[0], 1e-5)


def test_selected_channels_absent_members_steps_and_groups():
    members, target = drifting_fields(2, 3, members=3, channels=3)
    present = torch.tensor([[1, 0, 1], [1, 1, 1]]).bool()
    members[0, 1] = math.nan
    for cls in (stf.CRPS, stf.EnergyScore, stf.RMSE):
        metric = cls(select=[2, 0], layout="BMTCHW", leads=5, groups=2, bootstrap=9)
        loss, found = gradient(metric, members, target, member_mask=present, lead=2)
        assert found.isfinite().all() and not found[0, 1].any() and not found[:, :, :, 1].any() and found[1, 1].any()
        metric.update(members, target, member_mask=present, lead=2, group=[0, 0], sample_id=[0, 1])
        assert_same(loss, metric.overall()[0].mean())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda *x: stf.CSI(thresholds=0.5).loss(*x), "Pass `softness=`"),
        (lambda *x: stf.CSI(thresholds=0.5).loss(*x, softness=0), "`softness` must be a finite number above 0"),
        (lambda *x: stf.MSE().loss(*x, softness=0.1), "does not take `softness`"),
        (lambda *x: stf.MSE(per_cell=True).loss(*x), "a map is not one number"),
        (lambda *x: stf.MSE().loss(*x, maks=None), "unknown keyword `maks`"),
        (lambda p, t: stf.MSE().loss(p[:0], t[:0]), "empty"),
        (lambda *x: stf.CSI(thresholds=0.5).update(*x, softness=0.1), "unknown keyword `softness`"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(*drifting_fields(2, 2))
