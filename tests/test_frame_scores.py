"""Outside scores of whole frames, and LPIPS on a small network."""

import copy
import pickle
from unittest import mock

import pytest
import torch
from torchmetrics.functional.image import structural_similarity_index_measure

import stfmetrics as stf
from stfmetrics.engine import measuring
from stfmetrics.metrics import lpips
from tests.catalogue import SmallNetwork, assert_same, coast, drifting_fields, frame_error, scored


def by_frame(function, preds, target):
    return function(preds.flatten(0, 1), target.flatten(0, 1)).detach().view(preds.shape[:2]).double()


@pytest.mark.parametrize("memory", [1, 10**8], ids=["one frame at a time", "all at once"])
def test_the_function_gets_whole_frames_in_any_layout(memory, monkeypatch):
    def function(preds, target):
        return structural_similarity_index_measure(preds[:, 1:], target[:, :2], data_range=1.0, reduction="none")

    monkeypatch.setattr(measuring, "_CPU_MEMORY", memory)
    preds, target = drifting_fields(3, 2, channels=3)
    weights = torch.tensor([1.0, 0.0, 3.0])
    metric = stf.FrameScore(function, layout="BTHWC")
    found = metric(preds.movedim(2, -1), target.movedim(2, -1), sample_weight=weights)
    assert_same(found, weights.double() @ by_frame(function, preds, target) / 4)


def test_it_shares_a_suite_and_may_write_to_its_inputs_and_return_an_array():
    preds, target = drifting_fields(2, 2, channels=2)
    before = preds.clone()
    own = stf.FrameScore(lambda p, t: abs(p.sub_(t).numpy()).mean((1, 2, 3)), higher_is_better=False, unit="{data}")
    result = scored(stf.Suite({"own": own, "mae": stf.MAE()}), preds, target).result()
    assert_same(result.per_lead["own"], result.per_lead["mae"])
    assert (result.scores["own"].higher_is_better, result.scores["own"].unit) == (False, "{data}")
    assert torch.equal(preds, before)


@pytest.mark.parametrize(
    ("given", "options", "wanted"),
    [
        (torch.uint8, {}, torch.float32),
        (torch.float32, {"denormalize": (1, 2)}, torch.float32),
        (torch.float64, {}, torch.float64),
    ],
)
def test_the_function_gets_float32_unless_given_float64(given, options, wanted):
    function = mock.Mock(side_effect=frame_error)
    fields = (x.to(given) for x in drifting_fields(1, 1))
    stf.FrameScore(lambda *frames: function(*frames), **options).update(*fields)
    assert {x.dtype for call in function.call_args_list for x in call.args} == {wanted}


def test_a_missing_frame_is_left_out_and_a_gap_needs_a_fill():
    preds, target = drifting_fields(3, 2, channels=2)
    target[2] = target[0, 1, 1, :4] = torch.nan
    with pytest.warns(UserWarning, match="Pass `fill=0`"):
        found = scored(stf.FrameScore(frame_error), preds, target).compute()
    assert_same(found, [by_frame(frame_error, preds, target)[:2, 0].mean(), torch.nan])

    def product(preds, target):
        return (preds * target).mean((1, 2, 3))

    filled = (x[:2].masked_fill(target[:2].isnan(), 0.25) for x in (preds, target))
    assert_same(stf.FrameScore(product, fill=0.25)(preds, target), by_frame(product, *filled).mean(0))


@pytest.mark.parametrize(
    "function", [lambda p, t: p.mean(), lambda p, t: p - t, lambda p, t: p.mean((2, 3)), lambda p, t: p[0, :, 0, 0]]
)
def test_a_function_of_the_wrong_shape_is_refused_and_changes_nothing(function):
    suite = stf.Suite([stf.MAE(), stf.FrameScore(function)])
    with pytest.raises(ValueError, match=r"must return shape \(N,\)"):
        suite.update(*drifting_fields(2, 2))
    assert not any(member.metric_state for member in suite.members.values())


def test_it_needs_a_function_and_takes_no_mask():
    with pytest.raises(ValueError, match="`function` must map"):
        stf.FrameScore("lpips")
    with pytest.raises(ValueError, match="does not take `mask`"):
        stf.FrameScore(frame_error).update(*drifting_fields(1, 1), mask=coast())


@pytest.mark.parametrize(("channels", "span"), [(1, 1.0), (3, 255.0)])
def test_lpips_clips_the_forecast_and_gives_three_channels_from_minus_1_to_1(channels, span):
    network, (preds, target) = SmallNetwork(), drifting_fields(2, 3, channels=channels)
    preds = 1.4 * preds - 0.2
    suite = stf.presets.video(lpips=network, data_range=span)
    images = (2 * x.clamp(0, 1).expand(-1, -1, 3, -1, -1) - 1 for x in (preds, target))
    assert_same(suite(span * preds, span * target)["lpips"], by_frame(network.eval(), *images).mean(0), 1e-5)


def test_the_network_is_no_part_of_the_model_that_holds_the_metric():
    network, fields = SmallNetwork(), drifting_fields(2, 2)
    model = torch.nn.ModuleDict({"metric": stf.LPIPS(net=network)})
    expected = model["metric"](*fields)
    assert not list(model.parameters()) and not model.state_dict() and network.training
    network.half().layers[0].weight.data.zero_()
    for held in (model.bfloat16().train(), copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        with torch.autocast("cpu"):
            assert_same(held["metric"](*fields), expected, 0)
    assert stf.LPIPS(net=network)(*(x.to("meta") for x in fields)).is_meta


def test_sums_are_found_by_the_networks_weights():
    fields, other = drifting_fields(2, 2), SmallNetwork()
    first = scored(stf.LPIPS(net=SmallNetwork()), *fields)
    first.merge_state(scored(stf.LPIPS(net=other), *fields))
    other.layers[0].bias.data += 1
    with pytest.raises(ValueError, match="different settings"):
        first.merge_state(scored(stf.LPIPS(net=other), *fields))


@pytest.fixture
def torchvision_is(monkeypatch):
    """Sets whether torchvision is found, and what torchmetrics then gives."""

    def pretend(found, **loading):
        monkeypatch.setattr(lpips, "find_spec", lambda _: found or None)
        monkeypatch.setattr("torchmetrics.image.lpip.LearnedPerceptualImagePatchSimilarity", mock.Mock(**loading))
        lpips._pretrained.cache_clear()

    yield pretend
    lpips._pretrained.cache_clear()


def test_a_named_network_needs_the_extra_and_its_weights_but_its_saved_result_needs_neither(torchvision_is, tmp_path):
    fields = drifting_fields(2, 2, (32, 32))
    torchvision_is(True, return_value=mock.Mock(net=SmallNetwork()))
    scored(stf.presets.video(lpips=True), *fields).result().save(tmp_path / "result")
    expected = stf.LPIPS(net=SmallNetwork())(*fields)
    torchvision_is(True, side_effect=OSError("no route"))
    assert_same(stf.merge([stf.load(tmp_path / "result") for _ in range(2)]).per_lead["lpips"], expected)
    with pytest.raises(ValueError, match=r"no route.*pass a module as `net`"):
        stf.LPIPS().update(*fields)
    with pytest.raises(ValueError, match="sides of at least 31"):
        stf.LPIPS().update(*drifting_fields(1, 1))
    torchvision_is(False)
    assert_same(stf.load(tmp_path / "result").per_lead["lpips"], expected)
    with pytest.raises(ImportError, match=r"`torchvision`.*\[lpips\]"):
        stf.LPIPS()


def test_bad_input_to_lpips():
    preds, target = drifting_fields(1, 1, channels=2)
    with pytest.raises(ValueError, match="Choose from 'alex'"):
        stf.LPIPS(net="resnet")
    with pytest.raises(ValueError, match="1 or 3 channels"):
        stf.LPIPS(net=SmallNetwork()).update(preds, target)
    with pytest.raises(ValueError, match="Set `data_range`"):
        scored(stf.LPIPS(net=SmallNetwork(), per_channel=True), 255 * preds, 255 * target).compute()
