"""Train a small nowcast on MSE, and on MSE plus a soft FSS, and print the scores of both."""

import torch
from records import RAIN_FILE, optional_path, print_table, rain_record
from torch import nn

import stfmetrics as stf

LEAD, STEPS, SIDE = 6, 150, 48
HEAVY = {"thresholds": 2.0, "windows": 9}


def pairs(rain):
    """Square pieces (sample, 1, SIDE, SIDE) with some rain, and the same pieces LEAD frames later."""
    pieces = rain.unfold(1, SIDE, SIDE).unfold(2, SIDE, SIDE).flatten(1, 2)
    now, later = pieces[:-LEAD].flatten(0, 1)[:, None], pieces[LEAD:].flatten(0, 1)[:, None]
    has_rain = now.mean((1, 2, 3)) > 0.1
    return now[has_rain], later[has_rain]


def trained(loss, now, later):
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(1, 8, 5, padding=4, dilation=2), nn.ReLU(), nn.Conv2d(8, 1, 5, padding=6, dilation=3)
    )
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, STEPS)
    for batch in torch.randint(len(now), (STEPS, 8)):
        optimiser.zero_grad()
        # Cells that the radar did not see are NaN in the target, and get no gradient.
        loss(model(now[batch]), later[batch]).backward()
        optimiser.step()
        schedule.step()
    return model


def main() -> None:
    rain = rain_record(optional_path(__doc__, RAIN_FILE))
    training, (now, later) = pairs(rain[: len(rain) // 2]), pairs(rain[len(rain) // 2 :])
    mse, fss = stf.MSE(layout="BCHW"), stf.FSS(layout="BCHW", **HEAVY)

    def mixed(preds, target):
        return mse.loss(preds, target) + 5 * fss.loss(preds, target, softness=0.2)

    models = {"mse": trained(mse.loss, *training), "mse+fss": trained(mixed, *training), "persistence": nn.Identity()}
    scores = {}
    for name, model in models.items():
        suite = stf.presets.nowcast(layout="BCHW", only=["rmse", "fss", "csi", "frequency_bias"], **HEAVY)
        with torch.no_grad():
            suite.update(model(now), later)
        scores[name] = suite.overall()
    print_table("score", {key: {name: own[key] for name, own in scores.items()} for key in scores["mse"]})


if __name__ == "__main__":
    main()
