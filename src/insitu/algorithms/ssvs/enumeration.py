"""The exact g-prior posterior, from every model at once.

Models are the leaves of a binary tree that decides one predictor a level. A node holds the cross-products
of the undecided columns after regression on the chosen ones, so the matrices shrink as the nodes double,
and a model costs a few operations whatever its size. A level is one array, with the nodes on its last axis.
"""

import numpy as np

from insitu.algorithms.ssvs.posterior import TOP_MODELS, Posterior, largest, resample
from insitu.algorithms.ssvs.problem import SINGULAR, Problem
from insitu.algorithms.ssvs.zellner import log_evidence, spread
from insitu.arrays import Bools, Floats, Ints


def tree_cells(problem: Problem) -> float:
    """How many numbers the tree holds, which bounds both its memory and its time."""
    order = _order(problem)
    undecided = problem.n_columns + 1.0 - np.cumsum(problem.widths[order])
    levels = np.minimum(np.cumsum(~problem.forced[order]), 100)
    # Forced predictors come first and share one node.
    return float(np.sum(2.0**levels * undecided**2, where=levels > 0))


def enumerate_models(problem: Problem, g: float) -> Posterior:
    order = _order(problem)
    free = order[~problem.forced[order]]
    columns = np.argsort(np.argsort(order)[problem.owners], kind="stable")
    with_target = np.append(columns, problem.n_columns)
    nodes = problem.correlation[np.ix_(with_target, with_target)][:, :, None]

    nodes, forced_slopes, _ = _regress(nodes, int(problem.widths[problem.forced].sum()))
    widths = np.array([len(forced_slopes)], np.int32)
    sizes, log_prior = np.array([problem.forced.sum()], np.int32), np.zeros(1)
    slopes = []
    for predictor in free:
        width = int(problem.widths[predictor])
        chosen, slope, regular = _regress(nodes, width)
        slopes.append(slope)
        nodes = np.concatenate([nodes[width:, width:], chosen], axis=2)
        log_prior = np.append(log_prior, np.where(regular, log_prior + problem.log_odds[predictor], -np.inf))
        widths, sizes = np.append(widths, widths + width), np.append(sizes, sizes + 1)

    score = log_prior + problem.log_size_prior[sizes] + log_evidence(problem.n, g, widths, nodes[0, 0])
    score[widths > problem.most_columns] = -np.inf
    probabilities = np.exp(score - score.max())
    probabilities /= probabilities.sum()

    # Back-substitution up the tree. A node sums probability × (coefficients, -1) over the leaves below it.
    inclusion, sums = np.ones(problem.n_predictors), -probabilities[None]
    for predictor, slope in zip(free[::-1], slopes[::-1], strict=True):
        without, within = np.split(sums, 2, axis=1)
        inclusion[predictor] = min(-within[-1].sum(), 1.0)
        sums = np.concatenate([-np.einsum("ijn,jn->in", slope, within), without + within])
    mean = np.empty(problem.n_columns)
    mean[columns] = g / (1 + g) * np.append(-forced_slopes[:, :, 0] @ sums[:, 0], sums[:-1, 0])

    def members(leaves: Ints) -> Bools:
        models = np.tile(problem.forced, (len(leaves), 1))
        models[:, free] = leaves[:, None] >> np.arange(len(free)) & 1
        return models

    sample, weights = resample(probabilities, 512)
    deviation, interval = spread(problem, g, members(sample), weights, inclusion, mean)
    best = largest(score, TOP_MODELS)
    best = best[probabilities[best] > 0]
    return Posterior(inclusion, mean, deviation, interval, members(best), probabilities[best])


def _order(problem: Problem) -> Ints:
    """Forced predictors, then the widest, while the nodes are still few."""
    return np.lexsort((-problem.widths, ~problem.forced))


def _regress(nodes: Floats, width: int) -> tuple[Floats, Floats, Bools]:
    """Regress the later columns on the first `width`: what is left, the slopes, and where it works."""
    if width == 1:
        regular = nodes[0, 0] > SINGULAR
        slopes = nodes[:1, 1:] / np.where(regular, nodes[0, 0], np.inf)
        return nodes[1:, 1:] - nodes[1:, :1] * slopes, slopes, regular
    stacked = np.ascontiguousarray(nodes.transpose(2, 0, 1))
    values, vectors = np.linalg.eigh(stacked[:, :width, :width])
    inverse = vectors / np.where(values > SINGULAR, values, np.inf)[:, None] @ vectors.mT
    slopes = inverse @ stacked[:, :width, width:]
    left = stacked[:, width:, width:] - stacked[:, width:, :width] @ slopes
    return left.transpose(1, 2, 0), slopes.transpose(1, 2, 0), np.asarray((values > SINGULAR).all(axis=1))
