"""Print the table of a generative nowcast, beside persistence: CRPS at several scales, events, value and realism."""

from functools import partial

import torch
from records import RAIN_FILE, following, optional_path, persistence, print_table, rain_record

import stfmetrics as stf

MINUTES, MEMBERS = [5, 10, 15, 20, 25, 30], 8
RAIN, COST_LOSS = 1.0, [0.05, 0.1, 0.2, 0.5, 0.8]


def motion(before, now):
    """The shift in cells that best takes one frame to the next."""
    match = torch.fft.irfft2(torch.fft.rfft2(now) * torch.fft.rfft2(before).conj(), now.shape)
    size = torch.tensor(now.shape)
    return (torch.stack(torch.unravel_index(match.argmax(), now.shape)) + size // 2) % size - size // 2


def generate(rain, start):
    """It stands for your model. Each member carries the rain on with its own speed and growth: (M, T, H, W)."""
    before, now = rain[start - 1 : start + 1].nan_to_num()
    speeds = motion(before.log1p(), now.log1p()) + 0.7 * torch.randn(MEMBERS, 2)
    growths = 0.05 * torch.randn(MEMBERS)
    frames = [
        now.roll((lead * speed).round().long().tolist(), (0, 1)) * (lead * growth).exp()
        for speed, growth in zip(speeds, growths, strict=True)
        for lead in range(1, len(MINUTES) + 1)
    ]
    return torch.stack(frames).unflatten(0, (MEMBERS, -1))


def paper_scores():
    pooled = {
        f"crps_{pooling}{size}": partial(stf.CRPS, pool=size, pooling=pooling)
        for pooling in ("mean", "max")
        for size in (4, 16)
    }
    members = {
        "crps": stf.CRPS,
        **pooled,
        "crps_above_5": partial(stf.CRPS, above=5.0),
        "energy": stf.EnergyScore,
        "rps": partial(stf.RPS, thresholds=[0.1, RAIN, 5.0]),
        "brier": partial(stf.BrierScore, thresholds=RAIN),
        "roc_area": partial(stf.ROCArea, thresholds=RAIN),
        "value": partial(stf.EconomicValue, thresholds=RAIN, cost_loss=COST_LOSS),
        "spread_skill": stf.SpreadSkillRatio,
        "rmse_of_mean": stf.RMSE,
        "csi_of_mean": partial(stf.CSI, thresholds=RAIN),
        # A sample is judged on its own, since the mean of the members is smoother than any of them.
        "csi_max16": partial(stf.CSI, thresholds=RAIN, pool=16, members="each"),
        "fss_17km": partial(stf.FSS, thresholds=RAIN, windows=17, members="each"),
        "spectral_distance": stf.LogSpectralDistance,
    }
    return stf.Suite(members, layout="BMTHW", leads=MINUTES)


def main() -> None:
    torch.manual_seed(0)
    rain, leads = rain_record(optional_path(__doc__, RAIN_FILE)), len(MINUTES)
    suites = {"generative": paper_scores(), "persistence": paper_scores()}
    for start in torch.arange(1, len(rain) - leads, 3 * leads).split(1):
        held, target = persistence(rain, start, leads), following(rain, start, leads)
        forecasts = generate(rain, int(start))[None], held[:, None].expand(-1, MEMBERS, -1, -1, -1)
        for suite, members in zip(suites.values(), forecasts, strict=True):
            # Both are scored on the same cells: those that the radar saw at the start.
            suite.update(members, target, mask=held[:, :1].isfinite())
    overall = {name: suite.overall() for name, suite in suites.items()}
    keys = [key for key in overall["generative"] if key != "value"]
    print_table("score", {key: {name: scores[key] for name, scores in overall.items()} for key in keys})
    curves = {name: dict(zip(COST_LOSS, scores["value"], strict=True)) for name, scores in overall.items()}
    print_table("cost/loss", {cost: {name: curve[cost] for name, curve in curves.items()} for cost in COST_LOSS})


if __name__ == "__main__":
    main()
