"""Losses, forward and backward, beside the packages that people train with."""

from functools import partial

import torch

import stfmetrics as stf
from benchmarks import fields
from benchmarks.timing import against, best_times, print_header, print_row, start


def msssim(name, preds, target):
    import pytorch_msssim

    return 1 - getattr(pytorch_msssim, name)(preds.flatten(0, 1), target.flatten(0, 1), data_range=1)


def scoringrules_crps(estimator, members, target):
    import scoringrules

    return scoringrules.crps_ensemble(target, members, m_axis=1, estimator=estimator, backend="torch").mean()


def scoringrules_energy(members, target):
    import scoringrules

    return scoringrules.es_ensemble(target.flatten(1), members.flatten(2), backend="torch").mean()


def soft_fss(preds, target):
    fractions = (torch.sigmoid((x.flatten(0, 1) - 0.5) / 0.05) for x in (preds, target))
    f, o = (torch.nn.functional.avg_pool2d(x, 9, 1, 4) for x in fractions)
    return (f - o).square().sum() / (f * f + o * o).sum()


def rows():
    radar, ssim = (3, 10, 1, 400, 352), {"pytorch-msssim": partial(msssim, "ssim")}
    yield "SSIM", stf.SSIM(data_range=1), radar, None, ssim, 2
    yield "SSIM", stf.SSIM(data_range=1), (16, 10, 1, 64, 64), None, ssim, 2
    rivals = {"pytorch-msssim": partial(msssim, "ms_ssim")}
    yield "Multi-scale SSIM", stf.MultiScaleSSIM(data_range=1), radar, None, rivals, 2
    rivals = {f"scoringrules, {name}": partial(scoringrules_crps, name) for name in ("qd", "pwm")}
    for members, samples in ((4, 8), (16, 8), (50, 2)):
        yield f"CRPS, {members} members", stf.CRPS(), (samples, 1, 1, 256, 256), members, rivals, 2
    yield "Energy score", stf.EnergyScore(), (8, 1, 1, 128, 128), 16, {"scoringrules": scoringrules_energy}, None
    yield "Soft FSS", stf.FSS(thresholds=0.5, windows=9, softness=0.05), radar, None, {"avg_pool2d": soft_fss}, None
    yield "MSE", stf.MSE(), radar, None, {"mse_loss": torch.nn.functional.mse_loss}, None


def gradient(loss, preds, target):
    return torch.autograd.grad(loss(preds, target), preds)


if __name__ == "__main__":
    arguments, chosen = start(__doc__)
    print_header("Loss", "Shape", "ms", "Fastest rival", "Times its speed (target)")
    for name, metric, shape, members, rivals, target in (row for row in rows() if chosen(row[0])):
        preds, truth = (x.to(arguments.device) for x in fields.images(*shape, members=members))
        calls = {
            key: partial(gradient, loss, preds.requires_grad_(), truth)
            for key, loss in {"ours": metric.loss, **rivals}.items()
        }
        times = best_times(calls, arguments.device)
        fastest, size = min(rivals, key=times.get), " x ".join(map(str, preds.shape))
        print_row(name, size, f"{1e3 * times['ours']:.3g}", fastest, against(times[fastest] / times["ours"], target))
