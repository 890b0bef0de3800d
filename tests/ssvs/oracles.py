"""Posteriors by brute force on the rows themselves. They share no code and no algebra with the package."""

from itertools import product

import numpy as np
from scipy import stats
from scipy.linalg import cho_solve, null_space
from scipy.special import betaln, expit, logsumexp, softmax


def every_model(p, forced=()):
    return np.array([m for m in product([False, True], repeat=p) if all(m[j] for j in forced)])


def log_prior(models, inclusion, forced=()):
    free = np.delete(models, list(forced), axis=1)
    if inclusion is None:
        return betaln(free.sum(axis=1) + 1, (~free).sum(axis=1) + 1)
    chances = np.delete(np.broadcast_to(inclusion, models.shape[1]), list(forced))
    return np.log(np.where(free, chances, 1 - chances)).sum(axis=1)


class GPrior:
    """One least-squares fit for each model. `owners` gives the predictor of each column of `x`."""

    def __init__(self, x, y, g=None, inclusion=None, forced=(), owners=None):
        self.x, self.y = x - x.mean(axis=0), y - y.mean()
        self.n, self.g = len(y), g or len(y)
        self.owners = np.arange(x.shape[1]) if owners is None else np.array(owners)
        self.models = every_model(self.owners.max() + 1, forced)
        evidence, self.slopes = np.full(len(self.models), -np.inf), np.zeros((len(self.models), x.shape[1]))
        for i, held in enumerate(self.models[:, self.owners]):
            slopes, _, rank, _ = np.linalg.lstsq(self.x[:, held], self.y, rcond=1e-9)
            if rank == held.sum() <= self.n - 2:
                unexplained = np.sum((self.y - self.x[:, held] @ slopes) ** 2) / np.sum(self.y**2)
                evidence[i] = (self.n - 1 - rank) / 2 * np.log1p(self.g)
                evidence[i] -= (self.n - 1) / 2 * np.log1p(self.g * unexplained)
                self.slopes[i, held] = slopes * self.g / (1 + self.g)
        self.probabilities = softmax(evidence + log_prior(self.models, inclusion, forced))
        self.inclusion = self.probabilities @ self.models
        self.coef = self.probabilities @ self.slopes

    def draw(self, count):
        """Coefficients from the posterior: a model, then its variance, then its slopes."""
        random, draws = np.random.default_rng(0), []
        copies = random.multinomial(count, self.probabilities)
        for held, slopes, size in zip(self.models[:, self.owners], self.slopes, copies, strict=True):
            beta = np.tile(slopes, (size, 1))
            if held.any() and size:
                x = self.x[:, held]
                variance = (self.y @ self.y - self.y @ self.x @ slopes) / random.chisquare(self.n - 1, size)
                shape = self.g / (1 + self.g) * np.linalg.inv(x.T @ x)
                noise = random.multivariate_normal(np.zeros(held.sum()), shape, size)
                beta[:, held] += np.sqrt(variance)[:, None] * noise
            draws.append(beta)
        return np.vstack(draws)


class Mixture:
    """The density of y in each model, N(0, σ² I + X D R D X'), integrated over σ² by quadrature."""

    def __init__(self, x, y, tau, c, inclusion=0.5, correlation=None, nu=0, lam=1, forced=(), owners=None):
        contrasts = null_space(np.ones((1, len(y)))).T
        x, y = contrasts @ x, contrasts @ y
        owners = np.arange(x.shape[1]) if owners is None else np.array(owners)
        correlation = np.eye(x.shape[1]) if correlation is None else np.array(correlation)
        self.models = every_model(owners.max() + 1, forced)
        nu, lam = (np.broadcast_to(value, owners.max() + 2) for value in (nu, lam))
        variances = y.var() * np.geomspace(1e-6, 1e3, 3000)
        evidence, means = [], []
        for model in self.models:
            scales = np.where(model[owners], np.multiply(c, tau), tau)
            prior = correlation * np.outer(scales, scales)
            spectrum, axes = np.linalg.eigh(x @ prior @ x.T)
            total = variances[:, None] + spectrum.clip(0)
            density = stats.norm.logpdf(y @ axes, scale=np.sqrt(total)).sum(axis=1)
            if shape := nu[model.sum()] / 2:
                density += stats.invgamma.logpdf(variances, shape, scale=shape * lam[model.sum()])
                density += np.log(variances)
            evidence.append(logsumexp(density))
            means.append(prior @ x.T @ axes @ (softmax(density) @ (y @ axes / total)))
        self.probabilities = softmax(evidence + log_prior(self.models, inclusion, forced))
        self.inclusion = self.probabilities @ self.models
        self.coef = self.probabilities @ np.array(means)


def published_gibbs(x, y, se_ratio, c, draws):
    """Inclusion probabilities by George and McCulloch's own three steps."""
    x, y, (n, p) = x - x.mean(axis=0), y - y.mean(), x.shape
    random, products = np.random.default_rng(0), x.T @ x
    variance = np.linalg.lstsq(x, y)[1][0] / (n - 1 - p)
    tau = np.sqrt(variance * np.linalg.inv(products).diagonal()) / se_ratio
    gamma, total = np.ones(p, bool), np.zeros(p)
    for _ in range(draws):
        lower = np.linalg.cholesky(products + np.diag(variance / np.where(gamma, c * tau, tau) ** 2))
        beta = cho_solve((lower, True), x.T @ y + np.sqrt(variance) * lower @ random.normal(size=p))
        variance = np.sum((y - x @ beta) ** 2) / random.chisquare(n - 1)
        chances = expit((beta / tau) ** 2 * (1 - 1 / c**2) / 2 - np.log(c))
        gamma, total = random.random(p) < chances, total + chances
    return total / draws
