"""Train a small model to forecast drifting waves, and log its scores by lead beside those of persistence."""

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch.utils.data import DataLoader, TensorDataset

import stfmetrics as stf
from stfmetrics.lightning import ScoreCallback

PAST, LEADS, SIZE = 2, 4, 16


def drifting_waves(samples: int) -> TensorDataset:
    """Past and future frames from 0 to 1, each (sample, time, height, width)."""
    time = torch.arange(PAST + LEADS).view(-1, 1, 1)
    x = torch.arange(SIZE) * 2 * torch.pi / SIZE
    across, down = 2 * torch.pi * torch.rand(2, samples, 1, 1, 1)
    frames = 0.5 + 0.4 * torch.sin(x + across - 0.4 * time) * torch.cos(x[:, None] + down)
    frames = (frames + 0.02 * time.sqrt() * torch.randn_like(frames)).clamp(0, 1)
    return TensorDataset(frames[:, :PAST], frames[:, PAST:])


class Forecaster(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.network = torch.nn.Conv2d(PAST, LEADS, 5, padding=2, padding_mode="circular")

    def forward(self, past):
        return self.network(past - 0.5) + 0.5

    def training_step(self, batch, batch_idx):
        past, future = batch
        return torch.nn.functional.mse_loss(self(past), future)

    def validation_step(self, batch, batch_idx):
        past, future = batch
        return {"preds": {"conv": self(past), "persistence": past[:, -1:].expand_as(future)}, "target": future}

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.01)


def main() -> None:
    torch.manual_seed(0)
    scores = ScoreCallback(stf.presets.video(layout="BTHW", only=["mae", "ssim"]))
    logger = CSVLogger(".")
    trainer = lightning.Trainer(
        max_epochs=4,
        devices=1,
        logger=logger,
        log_every_n_steps=16,
        enable_progress_bar=False,
        callbacks=[scores, ModelCheckpoint(monitor="val/conv/mae")],
    )
    trainer.fit(Forecaster(), DataLoader(drifting_waves(256), 16, shuffle=True), DataLoader(drifting_waves(64), 16))
    for name, result in scores.results.items():
        print(f"{name:12} MAE by lead:", *(f"{value:.3f}" for value in result.per_lead["mae"]))
    print(f"Every epoch's scores are in {logger.log_dir}/metrics.csv")


if __name__ == "__main__":
    main()
