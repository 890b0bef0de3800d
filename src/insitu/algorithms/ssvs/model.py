"""Stochastic search variable selection: which predictors belong in a linear model, with probabilities."""

import warnings
from dataclasses import replace
from typing import Annotated, Literal, Self, TypeAlias

import numpy as np
from msgspec import Meta

from insitu import progress
from insitu.algorithms.matrix import Matrix
from insitu.algorithms.parameters import Seed, Share, doc, parameters_of
from insitu.algorithms.regressor import Regressor
from insitu.algorithms.ssvs import report
from insitu.algorithms.ssvs.candidates import Candidates
from insitu.algorithms.ssvs.elicitation import DEFAULT_C, mixture_prior, needs_least_squares
from insitu.algorithms.ssvs.enumeration import enumerate_models, tree_cells
from insitu.algorithms.ssvs.posterior import Posterior, Schedule
from insitu.algorithms.ssvs.problem import Problem
from insitu.algorithms.ssvs.selection import Selection, selection_of
from insitu.arrays import Floats
from insitu.errors import LimitError, ParameterError
from insitu.placement.workload import Shape, Workload
from insitu.records import require
from insitu.reports.blocks import Grid, Section
from insitu.tables.dataset import Dataset

Positive: TypeAlias = Annotated[float, Meta(ge=1e-100, le=1e100)]
Factor: TypeAlias = Annotated[float, Meta(gt=1, le=1e10)]
Freedom: TypeAlias = Annotated[float, Meta(ge=0, le=1e12)]
Correlation: TypeAlias = Annotated[float, Meta(ge=-1.000001, le=1.000001)]
Draws: TypeAlias = Annotated[int, Meta(ge=100, le=10**10)]
Scales: TypeAlias = Positive | tuple[Positive, ...] | dict[str, Positive] | None

# The sizes of the tree of models: that of about 20 numeric predictors, and that of about 23.
_QUICK_TREE, _LARGEST_TREE = 2e7, 1.1e8
_OF_THE_MIXTURE = ("se_ratio", "tau", "delta", "c", "prior_correlation", "nu", "lam")


class SSVS(Regressor[Selection]):
    """The posterior over subsets γ of the predictors in y = intercept + Xβ + N(0, σ²).

    Under the g-prior, β_γ ~ N(0, g σ² (X_γ'X_γ)⁻¹) and the other coefficients are 0. Under the mixture of
    George and McCulloch, β_i ~ N(0, τ_i²) outside the model and N(0, c_i² τ_i²) inside it.
    """

    name = "ssvs"
    title = "Variable selection"
    result_type = Selection

    prior: Annotated[
        Literal["g", "mixture"], doc("Zellner's g-prior, or George and McCulloch's mixture of two normals.")
    ] = "g"
    g: Annotated[
        Annotated[float, Meta(ge=1e-6, le=1e15)] | None,
        doc("How much wider the g-prior is than the likelihood; by default, the number of rows."),
    ] = None
    inclusion: Annotated[
        Share | tuple[Share, ...] | dict[str, Share] | Literal["beta-binomial"] | None,
        doc(
            "A predictor's prior probability, shared or for each; or 'beta-binomial', where all model sizes "
            "are equally likely. By default, that for the g-prior and 0.5 for the mixture."
        ),
    ] = None
    force: Annotated[tuple[str, ...], doc("Predictors that are in every model.")] = ()
    se_ratio: Annotated[
        Scales, doc("Mixture: tau is the least-squares standard error over this; 10 without tau or delta.")
    ] = None
    tau: Annotated[Scales, doc("Mixture: the prior standard deviation of a coefficient that is out.")] = None
    delta: Annotated[Scales, doc("Mixture: the smallest coefficient that matters, in place of tau.")] = None
    c: Annotated[
        Factor | tuple[Factor, ...] | dict[str, Factor],
        doc("Mixture: how many times wider the prior of a coefficient that is in is."),
    ] = DEFAULT_C
    prior_correlation: Annotated[
        tuple[tuple[Correlation, ...], ...] | Literal["design"] | None,
        doc("Mixture: R, the coefficients' prior correlation; 'design' for that of least squares."),
    ] = None
    nu: Annotated[
        Freedom | tuple[Freedom, ...],
        doc("Mixture: how many rows lam is worth, shared or for each model size."),
    ] = 0.0
    lam: Annotated[
        Positive | tuple[Positive, ...] | None,
        doc("Mixture: lambda, a prior estimate of the noise's variance, shared or for each model size."),
    ] = None
    method: Annotated[
        Literal["auto", "enumerate", "sample"],
        doc("'auto' enumerates the g-prior's models up to about 20 predictors, unless n_draws is given."),
    ] = "auto"
    n_draws: Annotated[Draws | None, doc("Draws in all, after warm-up; by default, until convergence.")] = (
        None
    )
    max_draws: Annotated[
        Draws | None,
        doc("Where a run that has not converged stops; by default, it depends on the predictors."),
    ] = None
    random_state: Annotated[Seed, doc("The seed of the chains.")] = 0

    def _check_parameters(self) -> None:
        force: object = self.force
        self.force = (force,) if isinstance(force, str) else self.force
        super()._check_parameters()
        defaults = parameters_of(type(self))
        foreign = _OF_THE_MIXTURE if self.prior == "g" else ("g",)
        for name in foreign:
            if getattr(self, name) != defaults[name].default:
                other = "mixture" if self.prior == "g" else "g"
                raise ParameterError(
                    f"{name} belongs to prior={other!r}. Choose that prior, or leave it out."
                )
        if sum(scale is not None for scale in (self.se_ratio, self.tau, self.delta)) > 1:
            raise ParameterError("se_ratio, tau and delta each set the same width. Give only one of them.")
        if self.method == "enumerate" and (self.prior == "mixture" or self.n_draws):
            raise ParameterError("method='enumerate' is for prior='g', and makes no draws.")

    def _workload(self, shape: Shape) -> Workload:
        """Enumeration doubles with each predictor; the samplers grow about with the square."""
        moments, p = Workload.of_moments(shape), shape.features
        is_exact = self.prior == "g" and shape.columns <= 20 and not self.n_draws
        if is_exact:
            seconds = 0.005 + 1.3e-7 * 2**shape.columns
        else:
            seconds = 0.02 + 3e-4 * p if self.prior == "g" else 0.1 + 7e-6 * p**2
        return replace(
            moments,
            solving=moments.solving + seconds * shape.groups,
            compiled=moments.compiled or not is_exact,
        )

    def _solve(self, data: Dataset) -> Selection:
        offered = [column.name for column in data.design.columns]
        candidates = Candidates(Matrix(data), offered)
        candidates.check_names("force", self.force)
        forced, inclusion = np.array([name in self.force for name in candidates.names]), None
        setting = self.inclusion_
        if not isinstance(setting, str):
            inclusion = candidates.each("inclusion", setting, 0.5)
            forced |= inclusion == 1
            barred = (inclusion == 0) & ~forced
            candidates.leave(np.flatnonzero(barred[candidates.owners]), "its prior probability is 0")
        candidates.screen(forced, independent=self.prior == "mixture" and needs_least_squares(self))
        problem, features, predictors = candidates.problem(forced, inclusion)

        # The samplers load Numba, which a small exact fit can do without.
        schedule = Schedule(self.n_draws, self.max_draws, self.random_state)
        if self.prior == "g":
            posterior = self._under_g_prior(problem, schedule)
        else:
            prior = mixture_prior(self, candidates, problem, features)
            from insitu.algorithms.ssvs.mixture import sample_mixture

            posterior = sample_mixture(problem, prior, schedule)
        selection = selection_of(candidates, problem, features, predictors, posterior)
        if self.n_draws is None and (shortfall := report.shortfall(selection, "max_draws")):
            warnings.warn(shortfall, RuntimeWarning, stacklevel=5)
        return selection

    def _under_g_prior(self, problem: Problem, schedule: Schedule) -> Posterior:
        g, cells = self.g or problem.n, tree_cells(problem)
        if self.method == "enumerate" and cells > _LARGEST_TREE:
            raise LimitError(
                f"{np.count_nonzero(~problem.forced):,} free predictors are too many to enumerate: "
                "the limit is 23 numbers, or fewer categories. Use method='sample'."
            )
        if self.method == "enumerate" or (
            self.method == "auto" and not self.n_draws and cells <= _QUICK_TREE
        ):
            progress.report("Enumerating models")
            return enumerate_models(problem, g)
        from insitu.algorithms.ssvs.tempered import sample_models

        return sample_models(problem, g, schedule)

    def check_fit(self) -> Self:
        require(len(self.result_.inclusion) == len(self.predictors_), "each predictor needs a probability")
        return super().check_fit()

    @property
    def inclusion_(self) -> float | tuple[float, ...] | dict[str, float] | str:
        """The prior on models that is in force."""
        if self.inclusion is None:
            return "beta-binomial" if self.prior == "g" else 0.5
        return self.inclusion

    @property
    def predictors_(self) -> list[str]:
        """The columns among which it chooses. A category is one predictor, and several features."""
        return [column.name for column in self.design_.columns]

    @property
    def predictor_probabilities_(self) -> dict[str, float]:
        return dict(zip(self.predictors_, self.result_.inclusion.tolist(), strict=True))

    @property
    def inclusion_probabilities_(self) -> Floats:
        """For each feature. A level has its category's probability, and a feature that is set aside has 0."""
        return self._per_feature(self.result_.inclusion)

    @property
    def inclusion_errors_(self) -> Floats:
        """Their Monte Carlo standard errors, which are 0 after enumeration."""
        return self._per_feature(self.result_.errors)

    def _per_feature(self, values: Floats) -> Floats:
        values = values[list(self.result_.owners)]
        values[[feature for feature, _ in self.result_.set_aside]] = 0
        return values

    @property
    def top_models_(self) -> list[tuple[tuple[str, ...], float]]:
        names = self.predictors_
        return [(tuple(names[j] for j in model), chance) for model, chance in self.result_.top_models]

    @property
    def median_model_(self) -> tuple[str, ...]:
        """The predictors that are at least as likely to be in as out."""
        return tuple(name for name, chance in self.predictor_probabilities_.items() if chance >= 0.5)

    @property
    def coef_sd_(self) -> Floats:
        """The posterior standard deviation of each coefficient, over all models."""
        return self.result_.deviation

    @property
    def coef_intervals_(self) -> Floats:
        """The 2.5% and 97.5% posterior quantiles of each coefficient, over all models."""
        return self.result_.interval

    @property
    def set_aside_(self) -> dict[str, str]:
        """The features that took no part in the search, and why. Their coefficients are 0."""
        return {self.result_.line.features[feature]: why for feature, why in self.result_.set_aside}

    @property
    def converged_(self) -> bool:
        return self.result_.chains is None or self.result_.chains.converged

    @property
    def n_draws_(self) -> int:
        """The draws that the estimates rest on: 0 after enumeration."""
        return self.result_.chains.draws if self.result_.chains else 0

    def table(self) -> Grid:
        return report.coefficients(self)

    def _report(self) -> list[Section]:
        return report.sections(self)
