"""What a user could write instead: a few lines of OpenCV or NumPy for one frame, spread over torch's threads.

Each takes B[M]TCHW tensors and does the work of one update. None checks its input, and most ignore gaps.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import cache, wraps

import numpy as np
import torch

CROSS = np.uint8([[0, 1, 0], [1, 1, 1], [0, 1, 0]])


@cache
def _pool():
    return ThreadPoolExecutor(torch.get_num_threads())


@cache
def _opencv():
    import cv2

    cv2.setNumThreads(1)
    return cv2


def frame_by_frame(function):
    """An ensemble's frame is (M, H, W)."""

    @wraps(function)
    def spread(preds, target, **options):
        forecasts = (preds if preds.ndim == target.ndim else preds.movedim(1, 3)).flatten(0, 2).numpy()
        truths, threads = target.flatten(0, 2).numpy(), torch.get_num_threads()

        def share(first):
            return [function(forecasts[n], truths[n], **options) for n in range(first, len(truths), threads)]

        return list(_pool().map(share, range(threads)))

    return spread


@frame_by_frame
def errors(p, t):
    cv2 = _opencv()
    return cv2.norm(p, t, cv2.NORM_L2SQR), cv2.norm(p, t, cv2.NORM_L1)


@frame_by_frame
def psnr(p, t):
    return _opencv().PSNR(p, t, 1.0)


@frame_by_frame
def ssim(p, t, data_range=1.0):
    def blur(values):
        return _opencv().GaussianBlur(values, (11, 11), 1.5)

    c1, c2, mean_p, mean_t = (0.01 * data_range) ** 2, (0.03 * data_range) ** 2, blur(p), blur(t)
    both, squares = mean_p * mean_t, mean_p * mean_p + mean_t * mean_t
    above = (2 * both + c1) * (2 * (blur(p * t) - both) + c2)
    return (above / ((squares + c1) * (blur(p * p + t * t) - squares + c2)))[5:-5, 5:-5].mean()


@frame_by_frame
def tables(p, t, thresholds):
    events = ((p > level, t > level) for level in thresholds)
    return [(np.count_nonzero(f), np.count_nonzero(o), np.count_nonzero(f & o)) for f, o in events]


@frame_by_frame
def fss(p, t, thresholds, windows):
    cv2, sums = _opencv(), []
    for level in thresholds:
        events = [(x > level).view(np.uint8) for x in (p, t)]
        for size in windows:
            box = {"ksize": (size, size), "normalize": False, "borderType": cv2.BORDER_CONSTANT}
            f, o = (cv2.boxFilter(x, cv2.CV_32F, **box).ravel() for x in events)
            sums.append((f @ o, f @ f + o @ o))
    return sums


@frame_by_frame
def video(p, t):
    return errors.__wrapped__(p, t), ssim.__wrapped__(p, t)


@frame_by_frame
def nowcast(p, t, thresholds, windows):
    return errors.__wrapped__(p, t), tables.__wrapped__(p, t, thresholds), fss.__wrapped__(p, t, thresholds, windows)


def _maxima_of_4(values):
    return _opencv().dilate(values, np.ones((4, 4), np.uint8), anchor=(0, 0))[::4, ::4].copy()


@frame_by_frame
def sevir(p, t, thresholds):
    by_4 = _maxima_of_4(p), _maxima_of_4(t)
    counts = [tables.__wrapped__(*fields, thresholds) for fields in [(p, t), by_4, map(_maxima_of_4, by_4)]]
    return errors.__wrapped__(p, t), ssim.__wrapped__(p, t, 255.0), counts


@frame_by_frame
def edge_distances(p, t):
    cv2, seen = _opencv(), t == t
    covers = [(x > 0.15) & seen for x in (p, t)]
    edges = [cover & cv2.dilate((seen & ~cover).view(np.uint8), CROSS).view(bool) for cover in covers]
    away = (cv2.distanceTransform((~edge).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE) for edge in edges[::-1])
    return [distances[edge] for distances, edge in zip(away, edges, strict=True)]


@frame_by_frame
def correlation(p, t):
    p, t = p.ravel().astype(float), t.ravel().astype(float)
    return p.sum(), t.sum(), p @ p, t @ t, p @ t


@frame_by_frame
def centroids(p, t):
    rows, columns = (np.arange(size, dtype=p.dtype) for size in p.shape)
    return [(x.sum(1) @ rows, x.sum(0) @ columns) for x in (np.maximum(p, 0), np.maximum(t, 0))]


@frame_by_frame
def histograms(p, t, bins):
    return [_opencv().calcHist([x], [0], None, [len(bins) - 1], [float(bins[0]), float(bins[-1])]) for x in (p, t)]


@cache
def _rings(height, width):
    frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width))
    return (frequency * max(height, width)).round().astype(int)


@frame_by_frame
def spectra(p, t):
    from scipy.fft import rfft2

    return [np.bincount(_rings(*x.shape).ravel(), (np.abs(rfft2(x.astype(float))) ** 2).ravel()) for x in (p, t)]


@frame_by_frame
def crps(members, t):
    ranked, count = np.sort(members.reshape(len(members), -1).T - t.reshape(-1, 1)), len(members)
    return np.abs(ranked).sum() / count - (ranked @ np.arange(1 - count, count, 2, dtype=t.dtype)).sum() / count**2


@frame_by_frame
def scoringrules_crps(members, t):
    import scoringrules

    return scoringrules.crps_ensemble(t, members, m_axis=0, backend="numba").sum()


@frame_by_frame
def properscoring_crps(members, t):
    import properscoring

    return properscoring.crps_ensemble(t, members, axis=0).sum()


@frame_by_frame
def brier(members, t, thresholds):
    misses = ((members > x).sum(0, dtype=np.uint8) / np.float32(len(members)) - (t > x) for x in thresholds)
    return [miss.ravel() @ miss.ravel() for miss in misses]


@frame_by_frame
def ranks(members, t):
    return np.bincount((members < t).sum(0, dtype=np.uint8).ravel(), minlength=len(members) + 1)


@frame_by_frame
def energy(members, t):
    """By products in float32, which is the quickest way, and loses the distance of nearly equal members."""
    errors = (members - t).reshape(len(members), -1)
    products = errors @ errors.T
    own = products.diagonal()
    return np.sqrt(own).mean() - np.sqrt(np.maximum(own + own[:, None] - 2 * products, 0)).mean() / 2


@frame_by_frame
def scoringrules_energy(members, t):
    import scoringrules

    return scoringrules.es_ensemble(t.ravel(), members.reshape(len(members), -1), backend="numba")


@frame_by_frame
def crps_above(members, t, above):
    return crps.__wrapped__(np.maximum(members, above), np.maximum(t, above))


@frame_by_frame
def scoringrules_crps_above(members, t, above):
    import scoringrules

    return scoringrules.twcrps_ensemble(t, members, a=above, m_axis=0, backend="numba").sum()


@frame_by_frame
def gaussian_crps(members, t):
    from scipy.special import erf

    error, deviation = members.mean(0) - t, members.std(0, ddof=1) + 1e-10
    z = error / deviation * 0.5**0.5
    return (error * erf(z) + deviation * (2**0.5 * np.exp(-z * z) - 1) * np.pi**-0.5).sum()


@frame_by_frame
def scoringrules_gaussian_crps(members, t):
    import scoringrules

    return scoringrules.crps_normal(t, members.mean(0), members.std(0, ddof=1), backend="numba").sum()


def _pooled(fields, pool, pooling):
    """For sides that `pool` divides."""
    values = fields.reshape(-1, fields.shape[-1])
    if pooling == "mean":
        values = _opencv().resize(values, None, fx=1 / pool, fy=1 / pool, interpolation=_opencv().INTER_AREA)
    else:
        rows = values.reshape(-1, pool, values.shape[-1]).max(1)
        values = np.maximum.reduce([rows[:, start::pool] for start in range(pool)])
    return values.reshape(*fields.shape[:-2], -1, values.shape[-1])


@frame_by_frame
def pooled_crps(members, t, pool, pooling):
    return crps.__wrapped__(_pooled(members, pool, pooling), _pooled(t, pool, pooling))


@frame_by_frame
def votes(members, t, thresholds):
    outcomes = ((members > x).sum(0, dtype=np.uint8) * 2 + (t > x) for x in thresholds)
    return [_opencv().calcHist([outcome], [0], None, [256], [0, 256]) for outcome in outcomes]


@frame_by_frame
def stated_brier(p, t, thresholds):
    miss = (p - (t > thresholds)).ravel()
    return miss @ miss


@frame_by_frame
def stated_bins(p, t, thresholds):
    outcome = (p * 10).astype(np.uint8) * 2 + (t > thresholds)
    return _opencv().calcHist([outcome], [0], None, [256], [0, 256])


@frame_by_frame
def cascast(members, t, thresholds):
    """For sides that 16 divides. Each pooling by 16 starts from that by 4."""
    fields, crps = np.concatenate([members, [members.mean(0), t]]), gaussian_crps.__wrapped__
    versions = [fields]
    for pooling in ("mean", "max"):
        versions += [_pooled(fields, 4, pooling)]
        versions += [_pooled(versions[-1], 4, pooling)]
    scores = [(crps(x[:-2], x[-1]), tables.__wrapped__(x[-2], x[-1], thresholds)) for x in versions]
    return scores, errors.__wrapped__(fields[-2], t), ssim.__wrapped__(fields[-2], t, 255.0)
