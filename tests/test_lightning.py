import copy
import inspect
import os
import runpy
import subprocess
import sys
import warnings
from pathlib import Path

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.plugins.precision import DeepSpeedPrecision, FSDPPrecision, Precision
from lightning.pytorch.strategies import SingleDeviceStrategy
from lightning.pytorch.utilities import CombinedLoader
from torch.distributed.utils import _cast_forward_inputs
from torch.utils.data import BatchSampler, DataLoader, IterableDataset, SequentialSampler, TensorDataset

import stfmetrics as stf
from stfmetrics.lightning import ScoreCallback

pytestmark = pytest.mark.filterwarnings(
    "ignore::lightning.fabric.utilities.warnings.PossibleUserWarning", "ignore:.*LeafSpec"
)


def fields(samples=5, size=4):
    """Errors that grow with the sample and the lead, so that a sample counted twice shows."""
    generator = torch.Generator().manual_seed(samples)
    target, noise = torch.rand(2, samples, 3, 1, size, size, generator=generator)
    growth = torch.arange(1, samples + 1).view(-1, 1, 1, 1, 1) * torch.arange(1, 4).view(-1, 1, 1, 1)
    return target + 0.02 * growth * noise, target


def loader(samples=5, size=4, **options):
    return DataLoader(TensorDataset(*fields(samples, size)), **(options or {"batch_size": 2}))


def mae(samples=5):
    """By lead."""
    preds, target = fields(samples)
    return (preds - target).abs().mean((0, 2, 3, 4))


def plain_step(module, preds, target):
    return {"preds": preds + module.offset, "target": target}


class Model(lightning.LightningModule):
    def __init__(self, step=plain_step):
        super().__init__()
        self.step = step
        self.offset = torch.nn.Parameter(torch.zeros(()))

    def training_step(self, batch, batch_idx):
        return -self.offset

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        return self.step(self, *batch)

    test_step = validation_step

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1.0)


def trainer(*callbacks, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
    checkpoints = any(isinstance(callback, ModelCheckpoint) for callback in callbacks)
    return lightning.Trainer(callbacks=list(callbacks), enable_checkpointing=checkpoints, **quiet | options)


def validate(callback, step=plain_step, loaders=None, **options):
    run = trainer(callback, **options)
    run.validate(Model(step), loader() if loaders is None else loaders, verbose=False)
    return {name: value.item() for name, value in run.callback_metrics.items()}


def close(value):
    return pytest.approx(float(value), rel=1e-5)


def test_it_logs_overall_and_by_lead_and_keeps_the_result():
    template = stf.Suite({"mae": stf.MAE()})
    callback = ScoreCallback(template)
    by_lead = {f"val/mae/lead_{lead}": close(value) for lead, value in enumerate(mae(), 1)}
    assert validate(callback) == {"val/mae": close(mae().mean()), **by_lead}
    torch.testing.assert_close(stf.merge([callback.result]).per_lead["mae"].float(), mae())
    assert not template["mae"].update_called


def test_names_of_further_axes_and_chosen_leads():
    top = torch.arange(4)[:, None].expand(4, 4) < 2
    members = {"csi": stf.CSI(thresholds=[0.5], regions={"top": top}), "hrts": stf.rainnet.HRTS(heavy_threshold=0.5)}
    logged = validate(ScoreCallback(stf.Suite(members), log_leads=[1, 3]))
    csi = [f"val/csi{lead}/top/threshold_0.5" for lead in ("", "/lead_1", "/lead_3")]
    assert list(logged) == [*csi, "val/hrts", "val/hrts/lead_3"]
    assert logged[csi[2]] == close(stf.CSI(thresholds=0.5, mask=top)(*fields())[2])


@pytest.mark.filterwarnings("ignore:Checkpoint directory")
def test_sanity_checks_and_earlier_epochs_stay_out_also_after_resuming(tmp_path):
    def fit(epochs, **resume):
        best = ModelCheckpoint(tmp_path, monitor="val/MAE", save_last=True, save_top_k=-1)
        run = trainer(ScoreCallback(stf.MAE()), best, max_epochs=epochs, limit_train_batches=1)
        run.fit(Model(), loader(), loader(), **resume)
        return sorted(score.item() for score in best.best_k_models.values())

    # Each epoch adds 1 to every error.
    assert fit(2) == [close(mae().mean() + epoch) for epoch in (1, 2)]
    assert fit(3, ckpt_path=tmp_path / "last.ckpt") == [close(mae().mean() + epoch) for epoch in (1, 2, 3)]


def test_dataloaders_models_and_stages_stay_apart():
    def step(module, preds, target):
        return {"preds": {"net": preds, "oracle": target}, "target": target, "loss": module.offset}

    callback = ScoreCallback(stf.MAE(), log_leads=[])
    run = trainer(callback)
    run.test(Model(step), {"short": loader(3), "long": loader(7)}, verbose=False)
    assert run.callback_metrics == {
        "test/net/MAE/dataloader_idx_0": close(mae(3).mean()),
        "test/net/MAE/dataloader_idx_1": close(mae(7).mean()),
        "test/oracle/MAE/dataloader_idx_0": 0,
        "test/oracle/MAE/dataloader_idx_1": 0,
    }
    assert callback.results["net/dataloader_idx_1"].overall.item() == close(mae(7).mean())
    with pytest.raises(ValueError, match="several results"):
        _ = callback.result


def rollout(module, preds, target):
    for lead in range(3):
        module.trainer.callbacks[0].update(preds[:, lead : lead + 1], target[:, lead : lead + 1], lead=lead)


def test_a_rollout_under_mixed_precision_scores_as_in_full_precision():
    callback = ScoreCallback(stf.SSIM(data_range=1, leads=3))
    validate(callback, rollout, loader(size=16), precision="bf16-mixed")
    torch.testing.assert_close(callback.result.per_lead, stf.SSIM(data_range=1)(*fields(size=16)), rtol=1e-6, atol=0)


class CastingAsDeepSpeed(Precision):
    """DeepSpeed's own plugin needs its strategy, and that needs a GPU."""

    convert_input = DeepSpeedPrecision("bf16-mixed").convert_input


class CastingAsFSDP(SingleDeviceStrategy):
    """FSDP casts the arguments of the step, after every hook."""

    mixed_precision_config = FSDPPrecision("bf16-mixed").mixed_precision_config

    def validation_step(self, *args):
        return super().validation_step(*_cast_forward_inputs(torch.bfloat16, *args)[0])


@pytest.mark.filterwarnings("error:.*rounded truth")
@pytest.mark.parametrize(
    "options",
    [
        lambda: {"precision": "bf16-true"},
        lambda: {"plugins": CastingAsDeepSpeed()},
        lambda: {"strategy": CastingAsFSDP()},
    ],
    ids=["bf16-true", "DeepSpeed", "FSDP"],
)
def test_a_precision_that_rounds_the_batch_still_scores_against_the_full_truth(options):
    def step(module, preds, target):
        assert target.dtype == torch.bfloat16
        forecasts = {"net": preds[:, 1:] + 0, "persistence": target[:, :1].expand(-1, 2, -1, -1, -1)}
        return {"preds": forecasts, "target": target.float()[:, 1:]}

    preds, target = (30 * field + 280 for field in fields())
    target[0, 2, 0, 0, 0] = torch.nan
    run = trainer(ScoreCallback(stf.MAE()), ScoreCallback(stf.MSE()), **options())
    logged = run.validate(Model(step), DataLoader(TensorDataset(preds, target), 2), verbose=False)[0]
    assert logged["val/net/MAE"] == close((preds.bfloat16() - target)[:, 1:].abs().nanmean())
    assert logged["val/persistence/MSE"] == close((target[:, :1] - target[:, 1:]).square().nanmean())
    assert inspect.ismethod(run.precision_plugin.convert_input)


def test_tensors_that_round_alike_are_not_confused():
    preds, target = (field / 2 + 280 for field in fields())
    alike = DataLoader(TensorDataset(preds, target), 2)
    assert torch.equal(preds.bfloat16(), target.bfloat16())
    logged = validate(ScoreCallback(stf.MAE()), lambda _, p, t: {"preds": p, "target": t}, alike, precision="bf16-true")
    assert logged["val/MAE"] == close((preds - target).abs().mean())
    with pytest.warns(UserWarning, match="rounded truth"):
        validate(ScoreCallback(stf.MAE()), loaders=alike, strategy=CastingAsFSDP())


def test_a_target_computed_from_a_rounded_batch_warns_once():
    with pytest.warns(UserWarning, match="rounded truth") as caught:
        step = lambda _, preds, target: {"preds": 2 * preds, "target": 2 * target}  # noqa: E731
        logged = validate(ScoreCallback(stf.MAE()), step, precision="bf16-true")
    assert sum("rounded truth" in str(warning.message) for warning in caught) == 1
    preds, target = (field.bfloat16().double() for field in fields())
    assert logged["val/MAE"] == close(2 * (preds - target).abs().mean())


@pytest.mark.parametrize("lone", [lambda x: x, lambda x: x[:, None]], ids=["no member axis", "one member"])
def test_an_ensemble_beside_persistence(lone):
    def step(module, preds, target):
        return {"preds": {"net": torch.stack([preds, target, 2 * preds], 1), "lone": lone(preds)}, "target": target}

    callback = ScoreCallback(stf.presets.ensemble(fair=True, per_channel=False, thresholds=0.5))
    assert validate(callback, step)["val/lone/crps"] == close(mae().mean())
    assert callback.results["lone"].axes == callback.results["net"].axes


def test_combined_loaders_are_scored_once_or_refused():
    class Second(Model):
        def validation_step(self, batch, batch_idx):
            return batch[1] and plain_step(self, *batch[1])

    def score(mode, first, second):
        loaders = CombinedLoader([first, second], mode)
        return trainer(ScoreCallback(stf.MAE())).validate(Second(), loaders, verbose=False)[0]["val/MAE"]

    assert score("max_size", loader(8), loader(5)) == close(mae().mean())
    assert score("max_size_cycle", loader(6), loader(5)) == close(mae().mean())
    with pytest.raises(ValueError, match="CombinedLoader cycles"):
        score("max_size_cycle", loader(8), loader(5))
    padded = torch.utils.data.DistributedSampler(range(5), num_replicas=2, rank=1, shuffle=False)
    with pytest.raises(ValueError, match="CombinedLoader repeat"):
        score("min_size", loader(6), loader(batch_size=2, sampler=padded))


def test_labels_that_round_alike_are_all_logged():
    logged = validate(ScoreCallback(stf.CSI(thresholds=[0.5, 0.5000001]), log_leads=[]))
    assert list(logged) == ["val/CSI/threshold_0.5", "val/CSI/threshold_0.5000001"]


def test_a_name_that_is_taken_is_refused_and_the_result_is_kept():
    def step(module, preds, target):
        module.log("val/MAE", 1.0)
        return plain_step(module, preds, target)

    callback = ScoreCallback(stf.MAE())
    for run in (
        lambda: validate(callback, step),
        lambda: trainer(ScoreCallback(stf.MAE()), callback).validate(Model(), loader()),
        lambda: validate(ScoreCallback(stf.Suite({"MAE": stf.MAE(), "MAE/lead_1": stf.MSE()}))),
    ):
        with pytest.raises(ValueError, match="logged as 'val/MAE"):
            run()
    assert callback.result.overall.item() == close(mae().mean())


def test_a_lead_that_does_not_exist_stops_the_sanity_check():
    run = trainer(ScoreCallback(stf.MAE(), log_leads=[4]), max_epochs=1)
    with pytest.raises(ValueError, match="`log_leads` asks for lead 4"):
        run.fit(Model(), loader(), loader())
    assert run.global_step == 0


def check_result_of_workers(strategy):
    torch.set_num_threads(1)
    callback = ScoreCallback(stf.Suite([stf.MAE(), stf.Correlation()]))
    copied = copy.deepcopy(callback)
    trainer(copied, strategy=strategy, devices=2, max_epochs=1, limit_train_batches=1).fit(Model(), loader(), loader())
    assert not callback.results
    torch.testing.assert_close(stf.merge([copied.result]).per_lead["MAE"].float(), mae() + 1)


@pytest.mark.parametrize("strategy", ["ddp_fork", "ddp_spawn"])
def test_the_result_comes_back_from_worker_processes(strategy):
    # In a process of its own, since one that has used threads must not fork.
    code = f"from tests.test_lightning import check_result_of_workers as check; check({strategy!r})"
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[1], check=True, timeout=300)


def test_a_diverged_model_logs_nan():
    with pytest.warns(UserWarning, match="NaN or infinite"):
        logged = validate(ScoreCallback(stf.MAE()), lambda _, preds, target: {"preds": preds / 0, "target": target})
    assert torch.tensor(list(logged.values())).isnan().all()


def in_blocks_of_two():
    metric = stf.MAE(bootstrap=20, sync_on_compute=False)
    metric.update(*fields(), sample_id=torch.arange(5) // 2)
    return metric.result().scores["MAE"].replicates


def test_block_numbers_the_samples():
    callback = ScoreCallback(stf.MAE(bootstrap=20), block=2)
    validate(callback, loaders=loader(batch_size=3))
    torch.testing.assert_close(callback.result.scores["MAE"].replicates, in_blocks_of_two(), equal_nan=True)


def test_the_callback_never_waits_for_the_device():
    def step(module, preds, target):
        callback.update(preds.to("meta"), target.to("meta"))
        devices.append(callback._running.popitem()[1].device.type)

    callback, devices = ScoreCallback(stf.MAE(bootstrap=3), block=1), []
    padded = torch.utils.data.DistributedSampler(range(5), num_replicas=2, rank=1, shuffle=False)
    with pytest.warns(UserWarning, match="Nothing was scored"):
        validate(callback, step, loader(batch_size=2, sampler=padded))
    assert devices == ["meta", "meta"]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ScoreCallback(torch.nn.MSELoss()), "metric or a Suite"),
        (lambda: ScoreCallback(stf.MAE(), block=2), "bootstrap=1000"),
        (lambda: ScoreCallback(stf.MAE(), log_leads=[0]), "at least 1"),
        (lambda: ScoreCallback(stf.MAE(leads=[6, 12]), log_leads=[12]), "counts leads from 1"),
        (lambda: validate(ScoreCallback(stf.PowerSpectrum(), log_leads=[1])), "only overall"),
        (lambda: ScoreCallback(stf.MAE(), log_leads=3), "list of leads"),
        (lambda: ScoreCallback(stf.MAE()).update(*fields()), "inside `validation_step`"),
        (lambda: ScoreCallback(stf.MAE()).result, "no result yet"),
        (lambda: validate(ScoreCallback(stf.MAE(bootstrap=5))), "`block=`"),
        (lambda: validate(ScoreCallback(stf.MAE(layout="BT"))), "Set `layout=`"),
        (lambda: validate(ScoreCallback(stf.MAE(bootstrap=5), block=2), loaders=loader(shuffle=True)), "shuffles"),
        (lambda: validate(ScoreCallback(stf.MAE()), lambda _, p, t: {"preds": p, "y": t}), "both 'preds' and 'target'"),
        (lambda: validate(ScoreCallback(stf.MAE()), lambda _, p, t: {"preds": p, "target": t, "maks": t}), "maks"),
        (lambda: validate(ScoreCallback(stf.MAE(layout="TBCHW", bootstrap=5), block=1)), "Score each batch whole"),
    ],
)
def test_bad_input(build, message):
    with pytest.raises(ValueError, match=message):
        build()


class LogsAMetric(Model):
    def __init__(self):
        super().__init__()
        self.train_rmse, self.rmse, self.steps = stf.RMSE(per_lead=False), stf.RMSE(per_lead=False), []

    def training_step(self, batch, batch_idx):
        self.train_rmse(*batch)
        self.log("train/rmse", self.train_rmse, on_step=True, on_epoch=True)
        return -self.offset

    def on_train_batch_end(self, *_):
        self.steps.append(self.trainer.callback_metrics["train/rmse_step"].item())

    def validation_step(self, batch, batch_idx):
        self.rmse.update(batch[0] + self.offset, batch[1])
        self.log("val/rmse", self.rmse)


def rmse(preds, target):
    return close((preds - target).square().mean().sqrt())


def test_plain_self_log():
    model, run = LogsAMetric(), trainer(max_epochs=2)
    run.fit(model, loader(), loader())
    preds, target = fields()
    assert model.steps == 2 * [rmse(*batch) for batch in loader()]
    assert run.callback_metrics["train/rmse_epoch"] == rmse(preds, target)
    assert run.callback_metrics["val/rmse"] == rmse(preds + 6, target)
    assert list(model.state_dict()) == ["offset"]


class OnlyOnRankZero(IterableDataset):
    def __iter__(self):
        return zip(*fields(), strict=True) if torch.distributed.get_rank() == 0 else iter(())


class OwnBatches(BatchSampler):
    """Lightning builds a subclass again around a DistributedSampler, and discards a plain BatchSampler."""


def weighted_step(module, preds, target):
    return {"preds": preds, "target": target, "sample_weight": target}


def check_on_two_ranks(rank, port, folder):
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), LOCAL_RANK=str(rank))
    torch.set_num_threads(1)
    warnings.filterwarnings("error", "It is recommended to use `self.log")
    ddp = {"strategy": "ddp", "devices": 2}
    preds, target = fields()

    best = ModelCheckpoint(folder, monitor="val/MAE/dataloader_idx_0")
    run = trainer(ScoreCallback(stf.MAE()), best, max_epochs=2, limit_train_batches=1, precision="bf16-mixed", **ddp)
    batched = loader(7, batch_sampler=OwnBatches(SequentialSampler(range(7)), 3, drop_last=False))
    run.fit(Model(), loader(), [loader(), loader(1), batched, loader(3, batch_size=2, sampler=[2, 0, 1])])
    assert best.best_model_score.item() == close(mae().mean() + 1)
    for index, samples in enumerate([5, 1, 7, 3]):
        assert run.callback_metrics[f"val/MAE/lead_3/dataloader_idx_{index}"] == close(mae(samples)[2] + 2)
    run.validate(Model(), loader(9), verbose=False)
    assert run.callback_metrics["val/MAE"] == close(mae(9).mean())

    callback = ScoreCallback(stf.MAE(bootstrap=20, leads=3), block=2)
    validate(callback, rollout, loader(batch_size=3), **ddp)
    torch.testing.assert_close(callback.result.scores["MAE"].replicates, in_blocks_of_two(), equal_nan=True)

    logged = validate(ScoreCallback(stf.MAE()), weighted_step, **ddp)
    assert logged["val/MAE"] == close(((preds - target).abs() * target).sum() / target.sum())

    logged = validate(ScoreCallback(stf.MAE()), loaders=DataLoader(OnlyOnRankZero(), 2), **ddp)
    assert logged["val/MAE"] == close(mae().mean())

    keys = ["mae", "bias", "mse"][:: 1 - 2 * rank]
    members = {"mae": stf.MAE, "bias": stf.Bias, "mse": stf.MSE}
    options = {"process_group": torch.distributed.new_group([0, 1]), "sync_on_compute": False}
    logged = validate(ScoreCallback(stf.Suite({key: members[key](**options) for key in keys})), **ddp)
    assert (logged["val/mae"], logged["val/mse"]) == (close(mae().mean()), close((preds - target).square().mean()))

    run = trainer(**ddp)
    run.validate(LogsAMetric(), loader(6), verbose=False)
    assert run.callback_metrics["val/rmse"] == rmse(*fields(6))
    torch.distributed.destroy_process_group()


def test_two_ranks(tmp_path):
    torch.multiprocessing.spawn(check_on_two_ranks, (LightningEnvironment().main_port, tmp_path), nprocs=2)
    assert len(list(tmp_path.glob("*.ckpt"))) == 1


def test_the_example_beats_persistence(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(Path(__file__).parents[1] / "examples" / "lightning_training.py"), run_name="__main__")
    lines = [line.split() for line in capsys.readouterr().out.splitlines() if "MAE by lead" in line]
    conv, persistence = (float(line[-1]) for line in lines)
    assert conv < persistence / 2
    assert "val/conv/mae/lead_4" in next(tmp_path.rglob("metrics.csv")).read_text()
