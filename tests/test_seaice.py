import math

import numpy as np
import pytest
import torch
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.ndimage import distance_transform_edt

import stfmetrics as stf
from stfmetrics import seaice
from stfmetrics.measure.nearest import nearest_distances
from tests import reference
from tests.catalogue import assert_same, coast, drifting_fields, halves, scored
from tests.reference import assert_matches

# From icenet-mp's own code.
FORMULA_VALUES = {
    "CentroidErrorPerForecastDay": [1.06873248, 0.925718766],
    "DistanceAveragedIceEdgeErrorPerForecastDay": [23.4693871, 31.52174],
    "FractionalSkillScorePerForecastDay(neighbourhood_size=1)": [0.285714328, 0.260869563],
    "FractionalSkillScorePerForecastDay(neighbourhood_size=5)": [0.858867049, 0.782359004],
    "FractionalSkillScorePerForecastDay(neighbourhood_size=15)": [0.973190188, 0.926919401],
    "IceNetAccuracyPerForecastDay": [92.4342117, 90.4605255],
    "IntegratedIceEdgeErrorPerForecastDay": [7187.5, 9062.5],
    "MAEPerForecastDay": [0.102384868, 0.114309211],
    "RMSEPerForecastDay": [0.154596514, 0.170260057],
    "SSIMPerForecastDay": [0.779665447, 0.758170708],
    "SeaIceExtentErrorPerForecastDay": [1562.5, 8437.5],
    "SpatialMeanGroundTruthPerForecastDay": [0.392269737, 0.472039474],
    "SpatialMeanPredictionPerForecastDay": [0.381990132, 0.545230263],
}


def assert_icenet_mp(preds, target, land, expected):
    values = scored(stf.presets.sea_ice(land_mask=land, neighbourhood_size=[1, 5, 15]), preds, target).compute()
    for key, name in reference.CLASS_OF_KEY.items():
        assert_matches(values[key], expected[name], 1e-5 if key in ("ssim", "centroid_error") else 1e-6)
    for index, size in enumerate([1, 5, 15]):
        assert_matches(
            values["fss"][:, index], expected[f"FractionalSkillScorePerForecastDay(neighbourhood_size={size})"]
        )


def test_matches_icenet_mp():
    assert_icenet_mp(*reference.sea_ice_formula(), FORMULA_VALUES)


def test_matches_icenet_mp_on_the_nsidc_record(data, reference_values, each_mode):
    assert_icenet_mp(*reference.sea_ice_real(data), reference_values["sea_ice_real"]["icenet-mp"])


def slow_edge(field, valid):
    edge = np.zeros(field.shape, bool)
    for row, column in np.argwhere(valid & (field > 0.15)):
        for y, x in ((row - 1, column), (row + 1, column), (row, column - 1), (row, column + 1)):
            if 0 <= y < field.shape[0] and 0 <= x < field.shape[1] and valid[y, x] and not field[y, x] > 0.15:
                edge[row, column] = True
    return edge


@given(
    seed=st.integers(0, 10**6), height=st.integers(4, 12), width=st.integers(4, 12), size=st.sampled_from([1, 3, 7, 31])
)
def test_edge_scores_equal_a_slow_oracle(seed, height, width, size):
    random = np.random.default_rng(seed)
    p, t = random.choice([0.0, 0.8], (2, height, width))
    p[0, :2], t[0, :2] = (0, 1), (1, 0)
    valid, area = random.random(p.shape) > 0.15, random.uniform(380, 660, p.shape)
    valid[0, :2] = True
    edges = [slow_edge(field, valid) for field in (p, t)]
    wrong = (area * (valid & ((p > 0.15) != (t > 0.15)))).sum()

    def score(cls, **options):
        return scored(cls(layout="HW", **options), p, np.where(valid, t, np.nan)).overall()

    diiee = seaice.DistanceAveragedIceEdgeErrorPerForecastDay
    assert_matches(score(diiee, cell_area=area), 2 * wrong / sum(np.sqrt(area)[edge].sum() for edge in edges))
    lengths, cross = np.array([2**0.5, (1 + 2**0.5) / 2, 1, 1, 1]), [[0, 1, 0], [1, 0, 1], [0, 1, 0]]
    length = sum((lengths[ndimage.convolve(e * 1, cross, mode="constant")] * np.sqrt(area))[e].sum() for e in edges)
    assert_matches(score(diiee, cell_area=area, edge_length="melsom"), 2 * wrong / length)

    f, o = (ndimage.uniform_filter(edge * 1.0, size, mode="constant") for edge in edges)
    worst = min((f**2 + o**2).sum(), ((1 - f) ** 2 + (1 - o) ** 2).sum())
    assert_matches(
        score(seaice.FractionalSkillScorePerForecastDay, neighbourhood_size=size), 1 - ((f - o) ** 2).sum() / worst
    )

    df, do = (25 * ndimage.distance_transform_edt(~other)[edge] for edge, other in (edges, edges[::-1]))
    kinds = [(df.mean() + do.mean()) / 2, max(df.mean(), do.mean()), max(df.max(), do.max())]
    assert_matches(score(seaice.IceEdgeDistance), kinds)
    assert_matches(score(seaice.SeaIceAreaError, cell_area=area), (area * (p - t))[valid].sum())


def test_edges_are_found_on_the_whole_grid():
    target = torch.zeros(8, 8)
    target[:, :4] = 1
    west = {"west": torch.arange(8).expand(8, 8) < 4}
    # The region ends at the true edge, which it keeps: 8 wrong cells over 16 edge cells.
    metric = seaice.DistanceAveragedIceEdgeErrorPerForecastDay(layout="HW", regions=west)
    assert scored(metric, target.roll(-1, 1) * west["west"], target).overall() == 25


def test_regions_that_tile_the_grid_add_up():
    west = halves()["west"]
    metric = seaice.IntegratedIceEdgeErrorPerForecastDay
    parts = scored(metric(regions={"west": west, "east": ~west}), *drifting_fields(3, 2)).compute()
    assert_same(parts.sum(1), scored(metric(), *drifting_fields(3, 2)).compute())


def test_components_are_formed_for_each_frame():
    target = torch.tensor([[[1.0, 1, 0, 0, 0]], [[1, 1, 1, 0, 0]]])
    preds = torch.tensor([[[0.0, 1, 1, 1, 1]], [[1, 0, 0, 0, 0]]])
    # O = 3 and U = 1, then O = 0 and U = 2.
    assert scored(seaice.IceEdgeErrorComponents(layout="BHW", pixel_size=1), preds, target).overall().tolist() == [
        1.5,
        1.5,
        2,
        1,
    ]


def test_spatial_probability_score():
    preds, target = drifting_fields(3, 2, members=4)
    miss = (preds > 0.15).double().mean(1) - (target > 0.15).double()
    assert_same(
        scored(seaice.SpatialProbabilityScore(), preds, target).compute(), 625 * miss.square().sum((0, 2, 3, 4)) / 3
    )
    iiee = scored(seaice.IntegratedIceEdgeErrorPerForecastDay(), preds[:, 0], target).compute()
    assert_same(scored(seaice.SpatialProbabilityScore(), preds[:, :1], target).compute(), iiee)


def test_with_no_edge_the_edge_scores_are_undefined():
    water, half = torch.zeros(1, 1, 1, 8, 8), (torch.arange(8) < 4).float().expand(1, 1, 1, 8, 8)
    values = scored(stf.presets.sea_ice(), water + 1, water).overall()
    assert all(values[key].isnan() for key in ("diiee", "fss", "centroid_error"))
    assert scored(seaice.IceEdgeDistance(), water, half).overall().isnan().all()
    # The middle of the grid is at column 3.5, and the ice's at 1.5.
    assert scored(seaice.CentroidErrorPerForecastDay(), water, half).overall() == 2


def test_frames_with_nothing_observed_do_not_dilute_an_area():
    preds, target = drifting_fields(3, 2)
    expected = scored(seaice.IntegratedIceEdgeErrorPerForecastDay(), preds[:2], target[:2]).compute()
    target[2] = math.nan
    assert_same(scored(seaice.IntegratedIceEdgeErrorPerForecastDay(), preds, target).compute(), expected)


def test_effective_resolution():
    preds, target, land = reference.sea_ice_formula()
    fss = seaice.FractionalSkillScorePerForecastDay
    at_1, at_5 = (np.array(FORMULA_VALUES[f"{fss.__name__}(neighbourhood_size={size})"]) for size in (1, 5))
    resolution = scored(fss(neighbourhood_size=[15, 1, 5], land_mask=land), preds, target).effective_resolution()
    assert_matches(resolution, 1 + 4 * (0.5 - at_1) / (at_5 - at_1))
    assert scored(fss(neighbourhood_size=[5, 15]), preds, target).effective_resolution().tolist() == [5, 5]
    assert scored(fss(neighbourhood_size=[1, 3]), preds * 0, target).effective_resolution().isnan().all()
    with pytest.raises(ValueError, match="needs a curve"):
        fss().effective_resolution()


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_a_stored_threshold_is_not_ice(dtype):
    tie = torch.full((1, 1, 1, 2, 2), 0.15, dtype=dtype)
    for preds in (tie, tie.float().double() if dtype == torch.float32 else tie):
        assert scored(seaice.IceNetAccuracyPerForecastDay(), preds, torch.zeros_like(tie)).overall() == 100


@pytest.mark.parametrize(
    ("value", "cause"), [(100, "percent"), (1.004, "flag values"), (2.54, "flag values"), (-1, "is -1")]
)
def test_targets_that_are_not_concentrations(value, cause):
    preds, target = drifting_fields(2, 2)
    target[0, 0, 0, 0, 0] = value
    with pytest.raises(ValueError, match=cause):
        scored(stf.presets.sea_ice(), preds, target).compute()
    assert scored(stf.presets.sea_ice(land_mask=coast()), preds, target).overall()["iiee"] > 0
    assert scored(stf.presets.sea_ice(only=["mae", "rmse"]), preds, target).overall()["mae"] > 0


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("seaice_nsidc_2017.nc", "ice_conc"),
        ("seaice_osisaf_202002.nc", "ice_conc"),
        ("seaice_cdr_202212.nc", "cdr_seaice_conc_monthly"),
    ],
)
def test_real_files_decoded_naively_are_refused(data, file, name):
    field = xr.load_dataset(data / file)[name].values[:1]
    with pytest.raises(ValueError, match="from 0 to 1"):
        scored(stf.presets.sea_ice(layout="THW"), field, field).compute()


def test_a_forecast_in_percent_is_scored_with_one_warning():
    preds, target = drifting_fields(2, 2)
    with pytest.warns(UserWarning, match="looks like percent") as caught:
        assert scored(stf.presets.sea_ice(), 100 * preds, target).overall()["mae"] > 10
    assert len(caught) == 1


@pytest.mark.parametrize("key", [*reference.CLASS_OF_KEY, "fss"])
@pytest.mark.parametrize("on_land", [0, math.nan])
def test_an_inverted_land_mask(key, on_land):
    preds, target, land = reference.sea_ice_formula()
    with pytest.raises(ValueError, match=r"inverted.*`mask=`"):
        scored(stf.presets.sea_ice(land_mask=~land, only=key), preds, np.where(land, on_land, target)).compute()


def test_an_ice_free_ocean_is_not_an_inverted_mask():
    preds, target = drifting_fields(2, 2)
    assert scored(stf.presets.sea_ice(land_mask=coast()), preds, target * 0 + coast()).overall()["iiee"] > 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"weights": torch.ones(24, 1)}, "pass `cell_area=`"),
        ({"pixel_size": 25, "cell_area": torch.ones(24, 48)}, "not both"),
        ({"cell_area": torch.ones(4, 4)}, "`cell_area` has shape"),
        ({"cell_area": -torch.ones(24, 48)}, "not negative"),
        ({"threshold": 15}, "such as 0.15"),
        ({"neighbourhood_size": 4}, "must be odd"),
        ({"only": ["iie"]}, "Unknown `only` 'iie'"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(ValueError, match=cause):
        stf.presets.sea_ice(**options).update(*drifting_fields(1, 1))


def test_more_than_one_channel():
    with pytest.raises(ValueError, match="one channel of sea-ice concentration"):
        stf.presets.sea_ice().update(*drifting_fields(1, 1, channels=2))


def test_ssim_of_percent_is_refused_unless_max_val_says_so():
    preds, target = drifting_fields(2, 2)
    with pytest.raises(ValueError, match="percent"):
        scored(stf.seaice.SSIMPerForecastDay(), 100 * preds, 100 * target).compute()
    in_percent = scored(stf.seaice.SSIMPerForecastDay(max_val=100), 100 * preds, 100 * target)
    assert_same(in_percent.compute(), stf.seaice.SSIMPerForecastDay()(preds, target))


@given(st.integers(1, 70), st.integers(1, 70), st.sampled_from([0.002, 0.02, 0.5]), st.integers(0, 99))
def test_nearest_distances_equal_scipys(height, width, share, seed):
    first, second = np.random.default_rng(seed).random((2, 3, height, width)) < share
    found = nearest_distances(torch.tensor(first).float(), torch.tensor(second).float())
    for distances, ours, theirs in zip(found, (first, second), (second, first), strict=True):
        assert_same(distances, np.array([distance_transform_edt(~x) * x.any() for x in theirs]) * ours)
