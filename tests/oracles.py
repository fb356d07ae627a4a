"""Slow, obvious scores in NumPy. Fields are (sample, lead, H, W), and each score is one number for each lead."""

import numpy as np
from scipy.ndimage import gaussian_filter, minimum_filter, uniform_filter


class Oracle:
    """`seen` is True on scored cells, and `weight` is 0 outside the region."""

    def __init__(self, preds, target, seen, weight):
        self.p, self.t = np.where(seen, preds, 0).astype(float), np.where(seen, target, 0).astype(float)
        self.seen, self.weight = seen, weight

    def total(self, values, where=True):
        return (values * self.weight * self.seen * where).sum((0, 2, 3))

    def mean(self, values, where=True):
        return self.total(values, where) / self.total(1, where)

    def mae(self):
        return self.mean(abs(self.p - self.t))

    def correlation(self):
        p, t = (x - self.mean(x)[:, None, None] for x in (self.p, self.t))
        return self.mean(p * t) / np.sqrt(self.mean(p * p) * self.mean(t * t))

    def events(self, threshold):
        return (self.p > threshold) & self.seen, (self.t > threshold) & self.seen

    def csi(self, threshold):
        forecast, observed = self.events(threshold)
        return self.total(forecast & observed) / self.total(forecast | observed)

    def centres(self, size, padding):
        return padding == "zeros" or minimum_filter(self.seen, (1, 1, size, size), mode="constant")

    def fss(self, threshold, size, padding):
        f, o = (uniform_filter(x * 1.0, (1, 1, size, size), mode="constant").round(12) for x in self.events(threshold))
        where = self.centres(size, padding)
        return 1 - self.total((f - o) ** 2, where) / self.total(f * f + o * o, where)

    def ssim(self, data_range, padding):
        def local(values):
            return gaussian_filter(values, 1.5, mode="constant", radius=5, axes=(2, 3))

        p, t = local(self.p), local(self.t)
        variances, covariance = local(self.p**2 + self.t**2) - p * p - t * t, local(self.p * self.t) - p * t
        c1, c2 = (0.01 * data_range) ** 2, (0.03 * data_range) ** 2
        similarity = (2 * p * t + c1) * (2 * covariance + c2) / ((p * p + t * t + c1) * (variances + c2))
        return self.mean(similarity, self.centres(11, padding))
