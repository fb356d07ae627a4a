"""Maps, selected channels, units, averages over frames, and the ways to build a suite."""

import math
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import stfmetrics as stf
from stfmetrics.engine import batch, cutting, measuring, plan
from tests.catalogue import GRID, assert_same, assert_same_scores, coast, drifting_fields, is_compiled, scored

NAMES = ["z", "t", "rain"]


@given(
    st.sampled_from([1, 40, 80, 10**6]),
    st.sampled_from([None, 1, [2, 0], [0, 1, 2], [1, 2]]),
    st.booleans(),
    st.booleans(),
    st.sampled_from([0, 10**6]),
)
def test_a_map_equals_a_run_on_each_cell_alone_however_it_is_cut(cells, select, per_channel, stepwise, small):
    preds, target = (x * 20 + 270 for x in drifting_fields(5, 4, (4, 5), channels=3))
    options = {"select": select, "per_channel": per_channel, "leads": 4}
    members = [stf.RMSE, stf.Correlation, partial(stf.CSI, thresholds=[275, 280])]
    maps = stf.Suite(members, per_cell=True, **options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cutting, "_CPU_MAP_CELLS", cells)
        patch.setattr(cutting, "_SMALL_CHANNEL", small)
        for part in (slice(3), slice(3, 5)):
            for lead in (2, 0) if stepwise else [None]:
                leads = slice(None) if lead is None else slice(lead, lead + 2)
                maps.update(preds[part, leads], target[part, leads], lead=lead)
    alone = scored(stf.Suite(members, layout="BTC", **options), preds[..., 2, 3], target[..., 2, 3])
    for key, values in alone.compute().items():
        assert_same(maps.compute()[key][..., 2, 3], values)
        assert_same(maps.overall()[key][..., 2, 3], alone.overall()[key])


@pytest.mark.parametrize("cells", [1, 10**6])
def test_a_map_checks_the_range_of_every_frame(cells, monkeypatch):
    monkeypatch.setattr(cutting, "_CPU_MAP_CELLS", cells)
    preds, target = drifting_fields(3, 2, channels=2)
    target[1, 0, 1] *= 255
    metric = scored(stf.MAE(per_cell=True, per_channel=True, rescale=1.0), preds, target)
    with pytest.raises(ValueError, match="rescale"):
        scored(metric, preds[:1], target[:1]).compute()


def test_a_broken_forecast_spoils_only_its_cell_and_points_have_one_axis():
    preds, target = (x.flatten(-2) for x in drifting_fields(3, 2))
    preds[1, 0, 0, 77] = math.inf
    with pytest.warns(UserWarning, match="their own scores are NaN"):
        result = scored(stf.MAE(per_cell=True, layout="BTCP"), preds, target).result()
    assert list(result.axes) == ["lead", "point"]
    assert result.per_lead.isnan().nonzero().tolist() == [[0, 77]]


def test_maps_merge_save_and_give_skill_but_keep_their_grid(tmp_path):
    preds, target = drifting_fields(4, 2)
    whole, first, second = (
        scored(stf.RMSE(per_cell=True, land_mask=coast()), preds[part], target[part])
        for part in (slice(4), slice(1), slice(1, 4))
    )
    first.result().save(tmp_path / "map")
    assert_same(stf.merge([stf.load(tmp_path / "map"), second.result()]).per_lead, whole.compute())
    first.persistent(True)
    second.load_state_dict(first.state_dict())
    assert_same_scores(scored(second, preds[1:], target[1:]), whole)
    reference = scored(stf.RMSE(per_cell=True, land_mask=coast()), 2 * preds - target, target)
    assert_same(stf.skill(whole.result(), reference.result())[:, ~coast()].mean(), 0.5)
    with pytest.raises(ValueError, match="different cells"):
        stf.skill(first.result(), reference.result())
    metric = scored(stf.RMSE(per_cell=True), preds, target)
    assert sum(x.numel() for x in metric.metric_state.values()) == 6 * 2 * math.prod(GRID)
    with pytest.raises(ValueError, match="depend on the grid, which changed"):
        metric.update(preds.mT, target.mT)
    assert metric.update_count == 1


def test_a_map_past_the_limit_is_refused_before_it_takes_memory():
    fields = torch.zeros(()).expand(2, 1, 60, 20, 721, 1440)
    with pytest.raises(ValueError, match=r"60 leads x 20 channels x 1038240 cells.*`select` fewer channels"):
        stf.RMSE(per_cell=True, per_channel=True).update(*fields)
    with pytest.raises(ValueError, match="over the limit of 2 GB"):
        stf.Wasserstein(bins=torch.arange(1000), per_cell=True).update(*fields[:, :, :1, :1])


@pytest.fixture
def seen(monkeypatch):
    """The addresses of the memory that is measured."""
    seen, measure = set(), measuring.Measurer._measure

    def spy(self, tile, *others):
        seen.update(x.untyped_storage().data_ptr() for x in tile)
        return measure(self, tile, *others)

    monkeypatch.setattr(measuring.Measurer, "_measure", spy)
    return seen


def test_a_selected_channel_is_read_where_it_lies(seen, monkeypatch):
    monkeypatch.setattr(cutting, "_SMALL_CHANNEL", 0)
    preds, target = drifting_fields(3, 2, channels=5)
    for select in (3, [4, 0, 1]):
        stf.MAE(select=select).update(preds, target)
    assert seen == {preds.data_ptr(), target.data_ptr()}


@pytest.mark.parametrize("options", [{}, {"select": 1}, {"per_cell": True}, {"groups": 2, "bootstrap": 5}])
def test_members_before_leads_are_read_where_they_lie(options, seen, monkeypatch):
    preds, target = drifting_fields(3, 4, members=5, channels=2)
    target[1, 2, :, 5, 30] = math.nan
    keywords = {"sample_id": [4, 5, 6], "sample_weight": [1, 0, 2], "group": [1, 0, 1] if "groups" in options else None}
    members = [stf.CRPS, stf.SpreadSkillRatio, stf.RankHistogram, partial(stf.BrierScore, thresholds=0.5)]
    expected = scored(stf.Suite(members, **options), preds, target, **keywords).compute()
    seen.clear()
    monkeypatch.setattr(batch, "_LARGE_SAMPLE", 0)
    monkeypatch.setattr(cutting, "_CPU_MAP_CELLS", 1)
    monkeypatch.setattr(cutting, "_SMALL_CHANNEL", 0)
    found = scored(stf.Suite(members, **options), preds, target, **keywords).compute()
    assert preds.data_ptr() in seen
    for key, values in expected.items():
        assert_same(found[key], values)


def test_a_slice_of_the_leads_and_a_shared_climatology_are_read_where_they_lie(seen, monkeypatch):
    preds, target = (x[:, 1:] for x in drifting_fields(3, 5))
    normal, members = target.mean(0, keepdim=True), [stf.AnomalyCorrelation, stf.Correlation, stf.rainnet.CPMSE]
    expected = scored(stf.Suite(members), preds, target, climatology=normal).compute()
    seen.clear()
    monkeypatch.setattr(batch, "_LARGE_SAMPLE", 0)
    found = scored(stf.Suite(members), preds, target, climatology=normal).compute()
    assert seen == {x.untyped_storage().data_ptr() for x in (preds, target, normal)}
    for key, values in expected.items():
        assert_same(found[key], values)


def test_members_before_leads_compile(compiled, monkeypatch):
    monkeypatch.setattr(batch, "_LARGE_SAMPLE", 0)
    monkeypatch.setattr(plan, "_MOST_CPU_SAMPLE_BYTES", 0)
    preds, target = drifting_fields(3, 3, members=3)
    # Tiles of two frames and of one, and then one sample alone, whose first stride may be anything.
    monkeypatch.setattr(measuring.Measurer, "tile_frames", lambda *_, compiled: 2)
    alone = preds[1:2].as_strided(preds[:1].shape, (7, *preds.stride()[1:]))
    found = scored(scored(stf.CRPS(), preds, target), alone, target[1:2])
    assert is_compiled(found)
    monkeypatch.setenv("STFMETRICS_COMPILE", "0")
    expected = stf.CRPS(layout="BTMCHW")
    for part in (slice(3), slice(1, 2)):
        expected.update(preds[part].transpose(1, 2).contiguous(), target[part])
    assert_same_scores(found, expected)


@pytest.mark.parametrize("small", [0, 10**6])
def test_further_arrays_have_every_channel_or_the_selected_ones(small, monkeypatch):
    monkeypatch.setattr(cutting, "_SMALL_CHANNEL", small)
    preds, target = drifting_fields(3, 2, channels=3)
    normal, weights, chosen = target.mean(0, keepdim=True), target + 0.1, [2, 0]
    expected = stf.AnomalyCorrelation(per_channel=True, denormalize=([3, 1], [6, 4]))
    expected.update(
        *(x[:, :, chosen] for x in (preds, target)),
        climatology=normal[:, :, chosen],
        sample_weight=weights[:, :, chosen],
    )
    for part in (slice(None), chosen):
        metric = stf.AnomalyCorrelation(select=[-1, 0], denormalize=([1, 2, 3], [4, 5, 6]))
        metric.update(preds, target, climatology=normal[:, :, part], sample_weight=weights[:, :, part])
        assert_same_scores(metric, expected)


def test_the_new_options_compile(compiled, monkeypatch):
    monkeypatch.setattr(cutting, "_CPU_MAP_CELLS", 1)
    preds, target = drifting_fields(5, 2, channels=3)
    target[1, 0, :, 5, 30] = math.nan
    levels = {"ramp": torch.linspace(2.2, 2.9, GRID[1]).expand(GRID) - 2}

    def build():
        members = {
            "map": partial(stf.RMSE, per_cell=True, select=["rain", "z"]),
            "csi": partial(stf.CSI, thresholds=levels, below=True, select="rain", average="frames"),
        }
        return stf.Suite(members, channels=NAMES, denormalize=([0, 1, 2], [3, 2, 1]), land_mask=coast())

    found = scored(scored(build(), preds, target), preds[:1], target[:1])
    assert is_compiled(found)
    monkeypatch.setenv("STFMETRICS_COMPILE", "0")
    for key, values in scored(scored(build(), preds, target), preds[:1], target[:1]).compute().items():
        assert_same(found.compute()[key], values)


def test_compiled_code_reads_spaced_frames_whatever_the_stride_of_a_lone_sample(compiled):
    preds, target = drifting_fields(1, 5, channels=3)
    fields = preds[:, 1:4, 1:2], target[:, 1:4, 1:2]
    metric = scored(stf.MAE(), *fields)
    assert is_compiled(metric)
    assert_same(metric.compute(), (fields[0] - fields[1]).double().abs().mean((0, 2, 3, 4)))


def test_frames_with_no_score_are_left_out_of_the_average_and_the_formula_is_the_metrics_own(tmp_path):
    preds, target = torch.tensor([[[1.0, 1], [0, 0], [1, 0]], [[1.0, 0], [0, 0], [1, 0]]])
    suite = stf.Suite([stf.CSI, stf.POD, stf.RMSE], thresholds=0.5, layout="BP", average="frames")
    scored(suite, preds, target).result().save(tmp_path / "result")
    merged = stf.merge([stf.load(tmp_path / "result"), suite.result()])
    assert {key: float(x) for key, x in merged.overall.items()} == pytest.approx(
        {"CSI": 0.75, "POD": 1, "RMSE": 0.5**0.5 / 3}
    )
    with pytest.raises(ValueError, match="different settings"):
        stf.RMSE(average="frames").merge_state(stf.RMSE())


def test_units_follow_the_selected_channels_and_must_agree():
    fields, units = drifting_fields(3, 2, channels=3), {"z": "m", "rain": "mm"}

    def result(**options):
        return scored(stf.RMSE(channels=NAMES, **options), *fields).result()

    for select, expected in ((None, ("m", None, "mm")), ("rain", "mm"), ([2, "z"], ("mm", "m"))):
        assert result(units=units, select=select).scores["RMSE"].data_units == expected
    assert stf.merge([result(), result(units="K")]).scores["RMSE"].data_units == "K"
    for combine in (lambda *both: stf.merge(both), stf.skill):
        with pytest.raises(ValueError, match="different `units`: K and degC"):
            combine(result(units="K"), result(units="degC"))


def test_a_suite_builds_its_members_and_takes_other_suites():
    preds, target = drifting_fields(3, 2, channels=3)
    members = {
        "rmse": stf.RMSE,
        "rain": partial(stf.presets.nowcast, select="rain", only=["csi", "mae"]),
        "own": partial(stf.MAE, land_mask=None),
        "built": stf.presets.basic(only="bias"),
    }
    suite = scored(stf.Suite(members, channels=NAMES, land_mask=coast(), thresholds=0.5), preds, target)
    scores = suite.compute()
    assert list(scores) == ["rmse", "rain_csi", "rain_mae", "own", "built_bias"]
    assert_same(scores["rmse"], stf.RMSE(per_channel=True, land_mask=coast())(preds, target))
    assert_same(scores["rain_csi"], stf.CSI(thresholds=0.5, land_mask=coast())(preds[:, :, 2:], target[:, :, 2:]))
    assert_same(scores["own"], stf.MAE(per_channel=True)(preds, target))
    assert_same(scores["built_bias"], stf.Bias()(preds, target))
    assert list(stf.Suite([stf.presets.basic(only="mae"), stf.RMSE])) == ["mae", "RMSE"]


def test_a_member_that_is_added_later_gets_the_options_too():
    fields = drifting_fields(3, 2)
    suite = stf.Suite([stf.RMSE, stf.CSI], land_mask=coast(), thresholds=0.5, softness=0.1)
    suite.add_metrics([stf.MAE, stf.Bias()])
    assert_same(suite(*fields)["MAE"], stf.MAE(land_mask=coast())(*fields))
    assert suite["CSI"].softness == 0.1


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: stf.RMSE(channels=NAMES, select="snow"), r"unknown channel 'snow'. Choose from \['z', 't', 'rain'\]"),
        (lambda: stf.RMSE(select="rain"), "Name the channels with `channels=`"),
        (lambda: stf.RMSE(select=3), "position 3 is selected, but the data has 3"),
        (lambda: stf.RMSE(channels=NAMES, select=["z", 0]), "no repeats"),
        (lambda: stf.RMSE(channels=NAMES, units={"snow": "mm"}), "`units` has the unknown channel"),
        (lambda: stf.RMSE(units={0: "mm"}), "Pass `channels=` too"),
        (lambda: stf.RMSE(units=1), "must be a text"),
        (lambda: stf.RMSE(average="mean"), "Choose from 'pooled', 'frames'"),
        (lambda: stf.RMSE(per_cell=True, bootstrap=9), "does not take `per_cell` with `bootstrap`"),
        (lambda: stf.RMSE(per_cell=True, regions={"a": coast()}), "does not take `per_cell` with `regions`"),
        (lambda: stf.RMSE(regions={"a": torch.ones(48, 1)}), r"has shape \(48, 1\), but the frames are \(24, 48\)"),
        (lambda: stf.Suite([stf.RMSE()], land_mask=coast()), "already built"),
        (lambda: stf.Suite([stf.RMSE], thresholds=1), "has no option `thresholds`"),
    ],
)
def test_bad_options_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build().update(*drifting_fields(2, 2, channels=3))
