"""What the callback logs, under which names, and what it passes on to the scores."""

import csv
from pathlib import Path
from unittest import mock

import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CometLogger, CSVLogger, MLFlowLogger, TensorBoardLogger, WandbLogger
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.data import DataLoader, TensorDataset

import stfmetrics as stf
from stfmetrics.lightning import ScoreCallback
from stfmetrics.lightning.figures import log_figures
from tests import test_lightning as support
from tests.test_lightning import Model, close, fields, loader, mae, trainer, validate

pytestmark = support.pytestmark


def suite():
    return stf.Suite({"mae": stf.MAE(channels=["z"]), "bias": stf.Bias()})


def two_models(module, preds, target):
    return {"preds": {"net": preds, "oracle": target}, "target": target}


@pytest.mark.parametrize(
    ("log", "names"),
    [
        ("mae/z", ["val/net/mae/z", "val/oracle/mae/z"]),
        (["net/*/lead_2*", "val/oracle/bias"], ["val/net/mae/lead_2/z", "val/net/bias/lead_2", "val/oracle/bias"]),
        (["test/net/bias"], []),
        ([], []),
    ],
)
def test_patterns_pick_the_names_and_the_result_keeps_everything(log, names):
    callback = ScoreCallback(suite(), log=log)
    assert list(validate(callback, two_models)) == names
    assert callback.results["net"].per_lead["mae"][:, 0].tolist() == list(map(close, mae()))


def test_a_pattern_that_matches_nothing_fails_before_training():
    model = Model()
    with pytest.raises(ValueError, match=r"pattern 'rmse\*', which matches no name. The names are like 'val/bias"):
        trainer(ScoreCallback(suite(), log=["mae*", "rmse*"]), max_epochs=1).fit(model, loader(), loader())
    assert model.offset == 0


@pytest.mark.parametrize("options", [{"log": 3}, {"log": [None]}, {"prefix": None}, {"figures": "yes"}])
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=f"`{next(iter(options))}` must be"):
        ScoreCallback(suite(), **options)


def test_a_prefix_keeps_two_callbacks_apart():
    callbacks = [ScoreCallback(stf.MAE(), log_leads=[], prefix=prefix) for prefix in ("valid_", "{stage}/ema/")]
    (logged,) = trainer(*callbacks).test(Model(), loader(), verbose=False)
    assert logged == dict.fromkeys(["valid_MAE", "test/ema/MAE"], close(mae().mean()))


def test_every_name_reaches_the_logger_and_whatever_monitors_it(tmp_path):
    name, seen = "val/mae/lead_2/z", []

    class Scheduled(Model):
        def configure_optimizers(self):
            optimizer = super().configure_optimizers()
            self.plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=5)
            return {"optimizer": optimizer, "lr_scheduler": {"scheduler": self.plateau, "monitor": name}}

        def on_validation_epoch_end(self):
            self.log("own", 1.0)
            seen.append(self.trainer.callback_metrics[name].item())

    best, stop, model = ModelCheckpoint(tmp_path / "best", monitor=name), EarlyStopping(name, patience=1), Scheduled()
    options = {"max_epochs": 5, "limit_train_batches": 1, "num_sanity_val_steps": 0, "logger": CSVLogger(tmp_path)}
    (run := trainer(ScoreCallback(suite()), best, stop, **options)).fit(model, loader(), loader())
    # Each epoch adds 1 to every error, so the second is the last.
    assert seen == [close(mae()[1] + 1), close(mae()[1] + 2)]
    assert [best.best_model_score, stop.best_score, model.plateau.best, run.logged_metrics[name] - 1] == [
        close(seen[0])
    ] * 4
    with Path(run.logger.log_dir, "metrics.csv").open() as file:
        rows = [(float(row[name]), row["own"], row["epoch"], row["step"]) for row in csv.DictReader(file)]
    assert rows == [(seen[0], "1.0", "0", "0"), (seen[1], "1.0", "1", "1")]
    assert torch.load(best.best_model_path, weights_only=True)["epoch"] == 0


def test_a_map_is_drawn_and_never_logged_cell_by_cell(tmp_path):
    callback = ScoreCallback(stf.Suite({"mae": stf.MAE(), "map": stf.MAE(per_cell=True)}), figures=True, log_leads=[1])
    logger = TensorBoardLogger(tmp_path, default_hp_metric=False)
    assert list(validate(callback, two_models, logger=logger))[:2] == ["val/net/mae", "val/net/mae/lead_1"]
    tags = EventAccumulator(logger.log_dir).Reload().Tags()
    assert tags["images"] == ["val/mae/figure", "val/map/figure"]
    assert len(tags["scalars"]) == 5 and not any("map" in name for name in tags["scalars"])
    assert validate(ScoreCallback(stf.MAE(per_cell=True))) == {}
    with pytest.warns(UserWarning, match="needs a logger that takes images"):
        validate(callback, logger=CSVLogger(tmp_path))


def test_figures_reach_the_other_loggers_that_take_images():
    loggers = wandb, mlflow, comet = [
        mock.create_autospec(x, instance=True) for x in (WandbLogger, MLFlowLogger, CometLogger)
    ]
    mlflow.experiment, comet.experiment = mock.Mock(), mock.Mock()
    run, metric = mock.Mock(loggers=loggers), stf.MAE()
    run.fit_loop.epoch_loop._batches_that_stepped = 7
    metric.update(*fields())
    log_figures({"net": metric.result()}, "val/", "", run)
    (figure,) = wandb.log_image.call_args.kwargs["images"]
    assert figure.axes[0].lines[0].get_ydata().tolist() == list(map(close, mae()))
    mlflow.experiment.log_figure.assert_called_once_with(mlflow.run_id, figure, "val/MAE/figure/step_00000007.png")
    comet.experiment.log_figure.assert_called_once_with(figure_name="val/MAE/figure", figure=figure, step=7)


@pytest.mark.filterwarnings("error:.*rounded truth")
@pytest.mark.parametrize("precision", ["32-true", "bf16-true"])
def test_a_climatology_and_thresholds_of_each_batch_reach_the_scores_unrounded(precision):
    preds, target = fields()
    normal, level = (
        target.roll(1, 0),
        target + 1e-4 * torch.randn(target.shape, generator=torch.Generator().manual_seed(0)),
    )
    members = {"acc": stf.AnomalyCorrelation, "csi": lambda **options: stf.CSI(thresholds=["high"], **options)}
    direct = stf.Suite({key: build(leads=3) for key, build in members.items()})
    callback = ScoreCallback(direct)

    def step(module, preds, target, normal, level):
        for k in range(3):
            p, t, c, high = (x[:, k : k + 1] for x in (preds, target, normal, level))
            callback.update(p, t, lead=k, climatology=c, thresholds={"high": high})

    validate(callback, step, DataLoader(TensorDataset(preds, target, normal, level), 2), precision=precision)
    direct.update(preds, target, climatology=normal, thresholds={"high": level})
    torch.testing.assert_close(callback.result.per_lead, direct.compute())


def test_a_rounded_climatology_is_warned_of():
    def step(module, preds, target):
        return {"preds": preds, "target": target, "climatology": 0.3 * target}

    with pytest.warns(UserWarning, match="`climatology` cannot be traced"):
        validate(ScoreCallback(stf.AnomalyCorrelation()), step, precision="bf16-true")
