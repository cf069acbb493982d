"""A Gaussian process over a search's trials.

Its kernel is the power exponential of Jones, Schonlau and Welch's EGO, with a weight for each key.
A few launches cannot fix those weights, the spread between settings or the noise, so all are
sampled from their posterior by Metropolis chains, and predictions are averaged over the samples.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from expt.search.grid import Axis

# The median and the logarithm's deviation of each log-normal prior.
_CHOICE_WEIGHT = 0.12, 1.3
_ORDERED_WEIGHT = 1.0, 1.5
_SPREAD = 0.3, 0.7
_NOISE = 0.05, 0.7

_DRAWS, _CHAINS, _STEPS, _STEP_SIZE = 48, 8, 24, 0.35
_MOST_TRIALS_FOR_WEIGHTS = 64
_LEAST_NOISE = 0.003

Observations = Mapping[int, Sequence[float]]
"""The values of some trials' launches, by trial index."""


@dataclass(frozen=True)
class Posterior:
    """Predictions, in arrays with a row for each sample of the weights and a column a trial."""

    means: Any
    variances: Any
    _priors: Any
    """Each sample's weights, then its spread and its noise."""
    _whitened: Any
    _axes: Sequence[Axis]

    @property
    def mean(self) -> Any:
        return self.means.mean(axis=0)

    @property
    def variance(self) -> Any:
        return self.variances.mean(axis=0) + self.means.var(axis=0)

    def chance_below(self, limit: float) -> Any:
        """Return each trial's probability of lying below a limit."""
        return _normal_cdf((limit - self.means) / np.sqrt(self.variances)).mean(axis=0)

    def covariances_with(self, trial: int) -> Any:
        everyone = np.arange(self.means.shape[1])
        prior = _kernel(self._priors, _distances(self._axes, [trial], everyone))[:, 0]
        return prior - np.einsum("sn,snt->st", self._whitened[:, :, trial], self._whitened)

    def expected_improvement(self, best: int) -> Any:
        """Return by how much each trial is expected to exceed `best`, counting a loss as 0."""
        gaps = self.means - self.means[:, [best]]
        variances = self.variances + self.variances[:, [best]] - 2 * self.covariances_with(best)
        deviations = np.sqrt(np.maximum(variances, 1e-12))
        scores = gaps / deviations
        density = np.exp(-(scores**2) / 2) / math.sqrt(2 * math.pi)
        return (gaps * _normal_cdf(scores) + deviations * density).mean(axis=0)


def fit(axes: Sequence[Axis], observed: Observations, expected: Any, seed: int) -> Posterior:
    """Return the posterior. `expected` is each trial's prior mean, give or take a constant."""
    seen = np.array(list(observed))
    counts = np.array([len(values) for values in observed.values()])
    offsets = np.array([sum(values) for values in observed.values()]) / counts - expected[seen]
    centre = offsets.mean()
    offsets -= centre
    scatter = sum(np.var(values) * len(values) for values in observed.values() if len(values) > 1)
    some = np.argsort(-counts, kind="stable")[:_MOST_TRIALS_FOR_WEIGHTS]
    evidence = _Evidence(
        _distances(axes, seen[some], seen[some]),
        offsets[some],
        counts[some],
        float(scatter),
        int(counts.sum() - len(counts)),
    )
    priors = _sample_priors(axes, evidence, np.random.default_rng([seed, int(counts.sum())]))
    across = _kernel(priors, _distances(axes, seen, np.arange(len(expected))))
    inverse = np.linalg.inv(np.linalg.cholesky(_with_noise(across[:, :, seen], priors, counts)))
    whitened = inverse @ across
    means = centre + expected + np.einsum("sn,snt->st", inverse @ offsets, whitened)
    variances = 2 * priors[:, [-2]] ** 2 - np.einsum("snt,snt->st", whitened, whitened)
    return Posterior(means, np.maximum(variances, 1e-12), priors, whitened, axes)


@dataclass(frozen=True)
class _Evidence:
    """What the weights are fitted to: some trials' means, and the scatter within all trials."""

    distances: Any
    offsets: Any
    counts: Any
    scatter: float
    degrees: int

    def log_likelihood(self, priors: Any) -> Any:
        covariance = _with_noise(_kernel(priors, self.distances), priors, self.counts)
        # Bordered by the data, one factorisation gives the determinant and the quadratic form.
        size = len(self.offsets)
        bordered = np.full((len(priors), size + 1, size + 1), 1e12)
        bordered[:, :size, :size] = covariance
        bordered[:, size, :size] = bordered[:, :size, size] = self.offsets
        factor = np.linalg.cholesky(bordered)
        diagonal = np.diagonal(factor, axis1=1, axis2=2)[:, :size]
        between = -np.log(diagonal).sum(axis=1) - (factor[:, size, :size] ** 2).sum(axis=1) / 2
        noise = priors[:, -1] + _LEAST_NOISE
        return between - self.degrees * np.log(noise) - self.scatter / noise**2 / 2


def _sample_priors(axes: Sequence[Axis], evidence: _Evidence, chance: Any) -> Any:
    """Return samples of the keys' weights, the spread and the noise, from their posterior."""
    kinds = [_ORDERED_WEIGHT if axis.has_range else _CHOICE_WEIGHT for axis in axes]
    medians, deviations = np.array([*kinds, _SPREAD, _NOISE]).T

    def values(normals: Any) -> Any:
        return medians * np.exp(deviations * np.clip(normals, -5, 5))

    normals = chance.standard_normal((_DRAWS, len(medians)))
    fits = evidence.log_likelihood(values(normals))
    kept = np.argsort(-fits - chance.gumbel(size=_DRAWS))[:_CHAINS]
    normals, fits = normals[kept], fits[kept]
    for _ in range(_STEPS):
        # This proposal (preconditioned Crank-Nicolson) keeps the prior, so only the fit decides.
        proposed = math.sqrt(1 - _STEP_SIZE**2) * normals
        proposed += _STEP_SIZE * chance.standard_normal(normals.shape)
        new_fits = evidence.log_likelihood(values(proposed))
        taken = new_fits - fits > -chance.exponential(size=_CHAINS)
        normals[taken], fits[taken] = proposed[taken], new_fits[taken]
    return values(normals)


def _distances(axes: Sequence[Axis], rows: Any, columns: Any) -> Any:
    each = [axis.distances(rows, columns) for axis in axes]
    return np.array(each).reshape(len(axes), len(rows), len(columns))


def _kernel(priors: Any, distances: Any) -> Any:
    """Return each sample's covariances. The 1 leaves the level that all trials share open."""
    keys, rows, columns = distances.shape
    weighted = (priors[:, :-2] @ distances.reshape(keys, rows * columns)).reshape(-1, rows, columns)
    return priors[:, -2, None, None] ** 2 * (1 + np.exp(-weighted))


def _with_noise(covariance: Any, priors: Any, counts: Any) -> Any:
    return covariance + (priors[:, -1, None, None] + _LEAST_NOISE) ** 2 * np.diag(1 / counts)


def _normal_cdf(scores: Any) -> Any:
    from scipy import special

    return special.ndtr(scores)
