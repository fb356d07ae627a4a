"""Train a small model of global weather, and score its rollout as WeatherBench does, one step at a time.

The model sees standardised fields, and the scores are in physical units.
"""

import lightning
import torch
from lightning.pytorch.loggers import CSVLogger
from records import print_table, weather
from torch.utils.data import DataLoader, Dataset

import stfmetrics as stf
from stfmetrics.lightning import ScoreCallback

UNITS = {"z500": "m2 s-2", "t850": "K", "u10": "m s-1", "v10": "m s-1"}
LAT, LON = torch.linspace(-90, 90, 33), torch.arange(64) * 360 / 64
HOURS = [6, 12, 18, 24, 30, 36]
STEPS, STEPS_IN_A_DAY = 160, 4


def made_up_record() -> torch.Tensor:
    """(time, channel, lat, lon), every 6 hours: a climate with a daily cycle, and weather that drifts east."""
    at_pole, rise, size = torch.tensor([[5e4, 250, 3, 0], [7500, 40, -6, 0], [700, 3, 4, 3.5]])[..., None, None]
    sun = torch.cos(2 * torch.pi * torch.arange(STEPS).view(-1, 1, 1, 1) / STEPS_IN_A_DAY + LON.deg2rad())
    # Each channel takes its own band of one tall field.
    anomalies = weather(STEPS, len(UNITS) * len(LAT), len(LON), drift=1).unflatten(1, (len(UNITS), len(LAT)))
    return at_pole + rise * LAT.deg2rad().cos()[:, None] ** 2 + size * (anomalies + 0.1 * sun)


class Forecasts(Dataset):
    """A start, the steps that follow it, and the climatology at their hours of the day."""

    def __init__(self, record: torch.Tensor, by_hour: torch.Tensor, starts: range) -> None:
        self.record, self.by_hour, self.starts = record, by_hour, starts

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: int):
        ahead = self.starts[index] + torch.arange(1, len(HOURS) + 1)
        return self.record[self.starts[index]], self.record[ahead], self.by_hour[ahead % STEPS_IN_A_DAY]


class Forecaster(lightning.LightningModule):
    def __init__(self, scores: ScoreCallback) -> None:
        super().__init__()
        self.scores = scores
        self.tendency = torch.nn.Conv2d(len(UNITS), len(UNITS), (1, 5), padding=(0, 2), padding_mode="circular")

    def forward(self, state):
        return state + 0.1 * self.tendency(state)

    def training_step(self, batch, batch_idx):
        start, future, _ = batch
        return torch.nn.functional.mse_loss(self(start), future[:, 0])

    def validation_step(self, batch, batch_idx):
        start, future, climatology = batch
        state = start
        for k in range(len(HOURS)):
            state = self(state)
            forecasts = {"model": state, "persistence": start}
            self.scores.update(forecasts, future[:, k], climatology=climatology[:, k], lead=k)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.3)


def main() -> None:
    torch.manual_seed(0)
    record, split = made_up_record(), 120
    std, mean = torch.std_mean(record[:split], (0, 2, 3))
    record = (record - mean[:, None, None]) / std[:, None, None]
    # The climatology is standardised too, since it is denormalised as the fields are.
    by_hour = record[:split].unflatten(0, (-1, STEPS_IN_A_DAY)).mean(0)

    suite = stf.presets.weather(
        lat=LAT,
        lon=LON,
        channels=list(UNITS),
        units=UNITS,
        denormalize=(mean, std),
        anomalies=True,
        wind=("u10", "v10"),
        regions=["global", "tropics"],
        layout="BCHW",
        leads=HOURS,
    )
    scores = ScoreCallback(suite, log=["rmse/*global/*", "acc/*global/z500"])
    logger = CSVLogger(".")
    quiet = dict.fromkeys(["enable_progress_bar", "enable_model_summary", "enable_checkpointing"], False)
    trainer = lightning.Trainer(
        max_epochs=4, devices=1, logger=logger, log_every_n_steps=10, callbacks=[scores], **quiet
    )
    training, validation = (
        Forecasts(record, by_hour, range(a, b - len(HOURS))) for a, b in ((0, split), (split, STEPS))
    )
    trainer.fit(Forecaster(scores), DataLoader(training, 8, shuffle=True), DataLoader(validation, 8))

    for name, result in scores.results.items():
        values = result.per_lead
        # The axes are lead, region and channel, and both "global" and z500 come first.
        columns = {
            "z500_rmse": values["rmse"][:, 0, 0],
            "z500_acc": values["acc"][:, 0, 0],
            "t850_rmse": values["rmse"][:, 0, 1],
            "wind_rmse": values["wind_rmse"][:, 0],
        }
        print_table(name, {hours: {key: x[k] for key, x in columns.items()} for k, hours in enumerate(HOURS)})
    print(f"Each row is a lead in hours. Every epoch's scores are in {logger.log_dir}/metrics.csv")


if __name__ == "__main__":
    main()
