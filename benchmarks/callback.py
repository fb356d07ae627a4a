"""What logging an epoch's scores costs in Lightning, beside `self.log_dict` of the same values."""

import logging
import tempfile
import time
from unittest import mock

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from torch.utils.data import DataLoader

import stfmetrics as stf
from benchmarks.timing import against, print_header, print_row, start
from stfmetrics.lightning import ScoreCallback, callback

CHANNELS, LEADS, EPOCHS = 83, 122, 2


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.offset = torch.nn.Parameter(torch.zeros(()))

    def training_step(self, batch, batch_idx):
        return self.offset

    def validation_step(self, batch, batch_idx):
        return {"preds": batch + self.offset, "target": batch}

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def with_log_dict(values, trainer):
    trainer.lightning_module.log_dict(values, sync_dist=True, reduce_fx="max", add_dataloader_idx=False)


def seconds(fits, logger, **options):
    """For each epoch of a whole run, whose model and data cost next to nothing."""
    scores = ScoreCallback(stf.RMSE(channels=[f"v{number}" for number in range(CHANNELS)]), **options)
    data = DataLoader(torch.rand(1, LEADS, CHANNELS, 2, 2))
    with tempfile.TemporaryDirectory() as folder:
        trainer = lightning.Trainer(
            callbacks=[scores, *[ModelCheckpoint(folder, monitor="val/RMSE/v0")] * fits],
            logger=logger and logger(folder),
            max_epochs=EPOCHS,
            accelerator="cpu",
            enable_checkpointing=fits,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        began = time.perf_counter()
        trainer.fit(Model(), data, data) if fits else trainer.validate(Model(), data, verbose=False)
        return (time.perf_counter() - began) / (EPOCHS if fits else 1)


def main():
    _, chosen = start(__doc__)
    logging.disable(logging.INFO)
    print(f"\nSeconds for each epoch with {CHANNELS * (LEADS + 1):,} values, beyond a run that logs one.")
    print_header("Run", "With log_dict, s", "Ours, s", "Times faster (target)")
    cases = {
        "validate, no logger": (False, False),
        "validate, CSV": (False, CSVLogger),
        "validate, TensorBoard": (False, TensorBoardLogger),
        "fit, CSV and a checkpoint": (True, CSVLogger),
        "fit, TensorBoard and a checkpoint": (True, TensorBoardLogger),
    }
    for name, case in ((name, case) for name, case in cases.items() if chosen(name)):
        bare = min(seconds(*case, log="RMSE/v0", log_leads=[]) for _ in range(3))
        ours = min(seconds(*case) for _ in range(3)) - bare
        with mock.patch.object(callback, "hand_to_lightning", with_log_dict):
            theirs = seconds(*case) - bare
        print_row(name, f"{theirs:.2f}", f"{ours:.3f}", against(theirs / ours, 10))


if __name__ == "__main__":
    main()
