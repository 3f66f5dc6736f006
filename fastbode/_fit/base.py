"""Fit the base density."""

import math
import os
from typing import NamedTuple

import numpy as np

from fastbode_kernels.layout import Doubles
from fastbode_kernels.seam import Device

from .._model import em
from .._model.mixture import Mixture, blend
from .._model.tilted import log_base
from .._model.weights import dot
from .data import Sample

P = dict(bags=4, sub=0.7, it=30, tol=2e-3, kmax=128, rpc=3.0, grow=1, refit=8, shrink=2.0, tune=1, stack=1)
P.update(eval("dict(%s)" % os.environ.get("P", "")))


def fit_gaussian(sample: Sample) -> Mixture:
    shares = sample.weights / sample.weights.sum()
    mean = np.einsum("n,ni->i", shares, sample.rows)
    covariance = np.einsum("n,ni,nj->ij", shares, sample.rows - mean, sample.rows - mean)
    return Mixture([1], [mean], [covariance + np.diag(1e-12 * np.diag(covariance))])


class Member(NamedTuple):
    mixture: Mixture
    settings: em.Settings
    scores: Doubles


class Rows:
    def __init__(self, sample: Sample, frame: em.Frame, device: Device) -> None:
        from scipy.spatial import KDTree

        order = KDTree((sample.rows - frame.centre) / frame.scale, leafsize=16).indices
        self.host, self.weights = sample.rows[order], sample.weights[order]
        self.buffer = device.upload(self.host)


class MixtureFit:
    def __init__(
        self, training: Sample, held_out: Sample, device: Device, rng: "np.random.Generator"
    ) -> None:
        self.device, self.rng, self.frame = device, rng, em.robust_frame(training.rows)
        self.rows, self.held = Rows(training, self.frame, device), device.upload(held_out.rows)
        self.shares = held_out.weights / held_out.weights.sum()
        n, dim = training.weights.sum(), training.rows.shape[1]
        settings, ladder, size = em.Settings(self.frame, P["shrink"]), [], 1
        while size == 1 or size <= min(P["kmax"], n / (P["rpc"] * (dim + 1))):
            ladder.append(self.member(size, settings, 1.0, rng, P["tune"]))
            if size > 2:
                settings = ladder[-1].settings._replace(shrinkage=min(ladder[-1].settings.shrinkage, 8))
            scores = [self.score(m.scores) for m in ladder]
            if len(ladder) - np.argmax(scores) > (2 if size < 32 else 1) and size >= 8:
                break
            size *= 2
        top = int(np.argmax(scores))
        best = ladder[top]
        size = 2**top
        sizes = [min(size * (P["grow"] if i % 2 else 1), P["kmax"]) for i in range(P["bags"])]
        jobs = list(zip(sizes, rng.spawn(len(sizes))))
        bag = device.map(lambda job: self.member(job[0], best.settings, P["sub"], job[1], 0), jobs)
        near = [m for i, m in enumerate(ladder) if abs(i - top) == 1 and P["stack"]]
        groups = [[best], bag] + [[m] for m in near]
        table = np.stack(
            [np.logaddexp.reduce([m.scores for m in g], axis=0) - math.log(len(g)) for g in groups]
        )
        table = np.exp(table - table.max(0))
        prior = np.array([len(g) for g in groups], float)
        w = prior / prior.sum()
        for _ in range(100 * P["stack"]):
            w = w * (table @ (self.shares / (w @ table))) * len(self.shares) + prior * P.get("pr", 1)
            w /= w.sum()
        self.members = [(m, s / len(g)) for g, s in zip(groups, w) for m in g if s > 0.04]
        self.info = (
            f"k={size} shr={best.settings.shrinkage:g} df={np.median(best.mixture.df):.0f} w={np.round(w, 2)}"
        )
        self.mixture = blend([m.mixture for m, _ in self.members], [s for _, s in self.members])

    def score(self, scores):
        return dot(self.shares, scores)

    def subset(self, rows, share, rng):
        if share == 1:
            return rows.buffer, rows.weights, rows.host
        picks = np.flatnonzero(rng.random(len(rows.weights)) < share)
        return self.device.take(rows.buffer, picks), rows.weights[picks], rows.host[picks]

    def member(self, size, settings, share, rng, tune):
        buffer, weights, host = self.subset(self.rows, share, rng)
        mixture = em.start(host, weights, size, self.frame, rng)
        mixture = em.improve(mixture, self.device, buffer, weights, settings, P["it"], P["tol"])
        scores = log_base(mixture, self.device, self.held)
        if tune and size > 1:
            for factor in (4, 0.25):
                moved = False
                while 0.01 < settings.shrinkage * factor < 5000:
                    other = settings._replace(shrinkage=settings.shrinkage * factor)
                    trial = em.improve(mixture, self.device, buffer, weights, other, 3, 0)
                    new = log_base(trial, self.device, self.held)
                    if self.score(new) < self.score(scores) + 0.003:
                        break
                    mixture, scores, settings, moved = trial, new, other, True
                if moved:
                    break
        return Member(mixture, settings, scores), share

    _m = member

    def member(self, *a):
        m, share = self._m(*a)
        self.__dict__.setdefault("share", {})[id(m.mixture)] = share
        return m

    def refit(self, sample: Sample) -> Mixture:
        rows = Rows(sample, self.frame, self.device)

        def again(job):
            m, rng = job
            buffer, weights, _ = self.subset(rows, self.share[id(m.mixture)], rng)
            return em.improve(m.mixture, self.device, buffer, weights, m.settings, P["refit"], P["tol"] / 4)

        jobs = list(zip([m for m, _ in self.members], self.rng.spawn(len(self.members))))
        return blend(self.device.map(again, jobs), [s for _, s in self.members])
