"""The SEVIR preset as DiffCast and CasCast score it."""

import numpy as np
import pytest
import torch

import stfmetrics as stf
from stfmetrics.metrics.threshold_means import SEVIR_THRESHOLDS
from tests.catalogue import assert_same, drifting_fields, scored
from tests.more_reference import peer_case, peer_value
from tests.reference import assert_matches

# The peers' names, where they are not ours.
RENAMED = {"hss": "hss_m", "csi_m_max4": "csi_m_pool4", "csi_m_max16": "csi_m_pool16"}
NAMES = {
    "diffcast": "csi_m csi_m_pool4 csi_m_pool16 hss ssim mse mae",
    "cascast": "csi_m csi_m_avg4 csi_m_avg16 csi_m_max4 csi_m_max16 hss crps crps_avg4 crps_max16",
}


@pytest.mark.parametrize("span", [1.0, 255.0])
@pytest.mark.parametrize("protocol", NAMES)
def test_matches_the_papers_code(protocol, span):
    radar = peer_case("radar")
    preds = radar["members"] if protocol == "cascast" else radar["members"][:, 0]
    found = scored(stf.presets.sevir(protocol=protocol, data_range=span), span * preds, span * radar["target"])
    overall = found.overall()
    for name in NAMES[protocol].split():
        assert_matches(overall[RENAMED.get(name, name)], peer_value(f"{protocol}_{name}"), 1e-5)


@pytest.mark.parametrize("scaled", [lambda x: x / 255, lambda x: x * np.float32(1 / 255)], ids=["divided", "times"])
def test_diffcasts_events_are_those_of_truncated_bytes(scaled):
    levels = np.float32(SEVIR_THRESHOLDS)[:, None] + np.float32([-1, -0.01, 0, 0.01, 1])
    preds, target = scaled(np.random.default_rng(0).choice(levels.ravel(), (2, 1, 1, 16, 16)))
    f, o = ((x * np.float32(255)).astype(np.uint8).reshape(-1, 1) >= SEVIR_THRESHOLDS for x in (preds, target))
    found = stf.presets.sevir(protocol="diffcast", data_range=1.0, layout="BTHW")(preds, target)
    assert_matches(found["csi"][0], (f & o).sum(0) / (f | o).sum(0))


def test_diffcast_clips_the_truth_too_and_counts_an_undefined_lead_as_0():
    preds, target = (1.2 * x - 0.1 for x in drifting_fields(2, 2))
    preds[:, 1] = target[:, 1] = 0
    suite = scored(stf.presets.sevir(protocol="diffcast", data_range=1.0), preds, target)
    plain = stf.presets.sevir()(255 * preds.clamp(0, 1), 255 * target.clamp(0, 1))
    for key in ("mse", "mae", "ssim"):
        assert_same(suite.compute()[key], plain[key])
    for key in ("csi", "hss"):
        assert_same(suite.overall()[f"{key}_m"], plain[key][0].mean() / 2)


@pytest.mark.parametrize(("word", "pool"), [("avg", torch.nn.functional.avg_pool2d), ("max", torch.max_pool2d)])
@pytest.mark.parametrize("size", [4, 16])
def test_cascasts_pooled_crps_is_that_of_pooled_fields(word, pool, size):
    members, target = drifting_fields(2, 2, members=3)
    pooled = (pool(x.flatten(0, -4), size).unflatten(0, x.shape[:-3]) for x in (members, target))
    found = stf.presets.sevir(protocol="cascast", only=f"crps_{word}{size}")(255 * members, 255 * target)
    assert_same(found[f"crps_{word}{size}"], stf.CRPS(gaussian=True)(*pooled), 1e-5)
