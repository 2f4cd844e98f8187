"""The result of any selection."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import pandas as pd

from ..arguments import error_rate, one_of, whole_number
from ..data.values import is_dask
from ..formulas.encoding import Encoding
from ..inference.assess import Assessment, assess
from ..inference.average.average import Average, average_candidates
from ..inference.average.weights import INFORMATION_CRITERIA, model_weights
from ..inference.candidate import candidate, reference_result, result_of
from ..inference.coefficient import coefficient_table, coefficient_tables
from ..inference.cross_validation import CrossValidation, cross_validate
from ..inference.effects import effects
from ..inference.estimates import Effect, with_errors
from ..inference.forecast import forecast
from ..inference.future import MAX_STEPS
from ..inference.intervals import Band
from ..inference.reference import Reference, require
from ..inference.slopes import Averaging
from ..inference.term_tests import term_tests
from ..likelihoods.predictor import Predictor
from ..parallel import generator
from ..partitioned.folds import predict_lazily
from ..report.summary import SCREEN_ROWS, Report, Summary
from ..search.run import Outcome
from ..storage.old_selections import read_old_notes, read_old_outcome
from ..storage.selections import read_notes, read_outcome, write_notes, write_outcome
from ..storage.values import State, format_of
from .fit_plot import plot_fit, plot_forecast
from .views import view_of


class Selection(Report):
    """Candidates scored on one sample, and the one chosen.

    `select_degree`, `compare` and `select_terms` return one. It holds a copy of the columns used,
    so later changes to the data do not reach it, and it pickles.

    Attributes
    ----------
    table : DataFrame
        A row for each candidate and a column for each quantity.
    criterion : str
        What chose.
    nobs, n_dropped : int
        Rows fitted, and rows left out for all candidates.
    winners : Series
        The row of `table` that each criterion prefers.
    best : RegressionResults or GLMResults
        The chosen model as a statsmodels result, fitted on first use. Its p-values and intervals
        ignore the search; `term_tests`, `effect` and `intervals` count it.
    reference : RegressionResults or GLMResults
        The model behind `intervals`, `term_tests`, `effect`, `slopes` and `contrast`: it has enough
        room that the search cannot have biased it, and robust errors. Use it for your own tests.
    notes : list of str
        What to know before trusting the choice.

    Examples
    --------
    >>> import sm_infocrit as ic
    >>> selection = ic.select_degree("y ~ poly(x, d)", ic.datasets.load_curve())
    >>> selection.winners[["cp", "bic", "loocv"]].to_dict()
    {'cp': 6, 'bic': 6, 'loocv': 5}
    """

    def __init__(self, outcome: Outcome) -> None:
        self._outcome = outcome
        self._fits: dict[int, Any] = {}

    @property
    def criterion(self) -> str:
        return self._outcome.scores.criterion

    @property
    def nobs(self) -> int:
        return self._outcome.nobs

    @property
    def n_dropped(self) -> int:
        return len(self._outcome.request.dataset) - self.nobs

    @cached_property
    def table(self) -> pd.DataFrame:
        return view_of(self._outcome).table()

    @cached_property
    def winners(self) -> pd.Series:
        positions = view_of(self._outcome).preferred()
        labels = self._outcome.scores.labels.to_flat_index()[list(positions.values())]
        return pd.Series(labels, list(positions), name="winner")

    @cached_property
    def notes(self) -> list[str]:
        return view_of(self._outcome).notes()

    @property
    def best(self) -> Any:
        return self._fit(self._outcome.scores.winner)

    @cached_property
    def reference(self) -> Any:
        return reference_result(self._required("reference"))

    def fit(self, label: Any) -> Any:
        """Fit one candidate with statsmodels, on the sample of the table.

        Parameters
        ----------
        label
            An entry of ``table.index``; with `by_size`, also a number of terms.

        Returns
        -------
        RegressionResults

        Examples
        --------
        >>> import sm_infocrit as ic
        >>> ic.select_degree("y ~ poly(x, d)", ic.datasets.load_curve()).fit(2).model.formula
        'y ~ poly(x, 2)'
        """
        return self._fit(view_of(self._outcome).position(label))

    def coefficient(self, name: str) -> pd.DataFrame:
        """How one estimate moves across the candidates.

        A regressor that interacts with `poly` is read at x = 0, as `raw_coefficients` gives it; so
        is one that interacts with a spline whose range holds 0.

        Parameters
        ----------
        name : str
            As in ``best.params``. It may hold a placeholder, as ``"lags(x, q)[0]"`` does.

        Returns
        -------
        DataFrame
            `coef` and `std_err` by candidate; NaN where the model lacks the regressor or cannot
            identify it.

        Examples
        --------
        >>> import statsmodels.api as sm
        >>> import sm_infocrit as ic
        >>> data = sm.datasets.grunfeld.load_pandas().data
        >>> formula = "invest ~ value + poly(capital, d)"
        >>> selection = ic.select_degree(formula, data, degrees=[1, 2])
        >>> selection.coefficient("value").coef.round(3).tolist()
        [0.115, 0.11]
        """
        return coefficient_table(self._outcome, name)

    def model_weights(
        self, criterion: str | None = None, *, rng: Any = 0, progress: bool = True
    ) -> pd.Series:
        """Akaike weights: the share of the evidence that each candidate has.

        Parameters
        ----------
        criterion : {"aic", "aicc", "bic", "hqic", "ebic", "ehqic"}, optional
            By default the one that chose, or "aic" if that is none of these.
        rng : int or numpy.random.Generator, default 0
            A seed or a generator, for subsets that are too many to weigh all and are sampled.
        progress : bool, default True
            Show a bar after two seconds.

        Returns
        -------
        Series
            By candidate; 0 where the criterion is undefined. After a search over terms, by every
            subset, or by those sampled; its name then starts with "sampled".

        Notes
        -----
        The weight of a candidate is exp(-criterion / 2), scaled so that all sum to 1. With
        `family`, -2 llf is first divided by the dispersion where the family's own does not hold.
        The name then has "quasi", and ``attrs["dispersion"]`` has that divisor.

        References
        ----------
        Burnham and Anderson (2002), Model Selection and Multimodel Inference.

        Examples
        --------
        >>> import sm_infocrit as ic
        >>> selection = ic.select_degree("y ~ poly(x, d)", ic.datasets.load_curve(), degrees=[5, 6])
        >>> selection.model_weights().round(2).tolist()
        [0.22, 0.78]
        """
        if criterion is None:
            criterion = self.criterion if self.criterion in INFORMATION_CRITERIA else "aic"
        criterion = one_of(criterion, "criterion for model weights", INFORMATION_CRITERIA)
        weights = model_weights(self._outcome, criterion, generator(rng), progress)
        return weights.series(f"{criterion}_weight")

    def predict(self, data: Any = None) -> pd.Series:
        """The chosen model's predictions.

        Parameters
        ----------
        data : DataFrame or dict, optional
            By default the data of the selection.

        Returns
        -------
        Series
            NaN where a regressor is missing. For a Dask DataFrame, a lazy Dask Series.

        Examples
        --------
        >>> import sm_infocrit as ic
        >>> selection = ic.select_degree("y ~ poly(x, d)", ic.datasets.load_curve())
        >>> selection.predict({"x": [0.5, 1.0]}).size
        2
        """
        partitions = self._outcome.request.dataset.partitions
        if data is None and partitions:
            data = partitions.frame
        if is_dask(data):
            return predict_lazily(self._outcome, self._predictor, data, self._predictor.predict)
        return self._predictor.predict(self._encoded(data, self._predictor))

    def intervals(
        self, data: Any = None, *, alpha: float = 0.05, simultaneous: bool = False
    ) -> pd.DataFrame:
        """Predictions with intervals that count the search.

        The mean is the chosen model's. Its limits are those of `reference`, stretched where needed
        to hold it, so `data` needs every variable that was searched.

        Parameters
        ----------
        data : DataFrame or dict, optional
            By default the data of the selection.
        alpha : float, default 0.05
        simultaneous : bool, default False
            Let the limits for the mean hold for all the rows at once.

        Returns
        -------
        DataFrame
            `mean`, its limits `mean_ci_lower` and `mean_ci_upper`, and those of a new response,
            `obs_ci_lower` and `obs_ci_upper`.

        Notes
        -----
        At regressors x, the limits of the reference are x'b ± t sqrt(x'Vb x), where b are its
        coefficients and Vb their robust covariance. The degrees of freedom of t are
        Satterthwaite's. With `family`, the limits are mapped through the inverse link.

        References
        ----------
        Bell and McCaffrey (2002), Bias reduction in standard errors for linear regression with
        multi-stage samples.

        Berk, Brown, Buja, Zhang and Zhao (2013), Valid post-selection inference, on why the chosen
        model's own intervals are too short.

        Examples
        --------
        >>> import sm_infocrit as ic
        >>> data = ic.datasets.load_curve()
        >>> band = ic.select_degree("y ~ poly(x, d)", data).intervals(data)
        >>> bool(data.f.between(band.mean_ci_lower, band.mean_ci_upper).mean() > 0.9)
        True
        """
        alpha = error_rate(alpha)
        if data is None and self._outcome.request.dataset.partitions:
            raise ValueError(
                "The selection was made on a Dask DataFrame, so intervals needs the rows to give "
                "them for, in memory: pass data=, such as frame.head(1000)."
            )
        if simultaneous:
            self._required("A simultaneous band")
        on_chosen = self._encoded(data, self._predictor)
        try:
            on_reference = self._encoded(data, self._band.reference.predictor)
        except ValueError as error:
            raise ValueError(
                f"{error} The intervals come from the reference model, which needs every variable "
                "that was searched; predict needs only those chosen."
            ) from error
        return self._band.table(on_chosen, on_reference, alpha, bool(simultaneous))

    def forecast(
        self, steps: int, data: Any = None, *, alpha: float = 0.05, progress: bool = True
    ) -> pd.DataFrame:
        """Forecast the times after the last response, for each unit of a panel.

        Where the candidates differ in a curve of time, it uses the one with the least
        rolling-origin error over the steps asked, which may not be the one chosen.

        Parameters
        ----------
        steps : int
            Up to 1,000.
        data : DataFrame or dict, optional
            Future values of the regressors: by their time if the data has it, else a row for each
            step. For a panel it also names the units to forecast.
        alpha : float, default 0.05
        progress : bool, default True
            Show a bar after two seconds.

        Returns
        -------
        DataFrame
            By future time, `mean`, `obs_ci_lower` and `obs_ci_upper`, on the scale of the response
            as written. `attrs` has the `candidate` used and its `formula`.

        Notes
        -----
        Lags of the response take the forecasts of the earlier steps. Under AR(1) errors, the
        forecast h steps ahead adds rho^h times the last residual.

        References
        ----------
        Hyndman and Athanasopoulos (2021), Forecasting: Principles and Practice.

        Examples
        --------
        >>> import statsmodels.api as sm
        >>> import sm_infocrit as ic
        >>> data = sm.datasets.sunspots.load_pandas().data
        >>> formula = "SUNACTIVITY ~ lags(SUNACTIVITY, d)"
        >>> selection = ic.select_degree(formula, data, degrees=range(12), time="YEAR")
        >>> selection.forecast(2).index.tolist()
        [2009.0, 2010.0]
        """
        steps = whole_number(steps, "steps", 1, MAX_STEPS)
        return forecast(self._outcome, steps, data, error_rate(alpha), progress)

    def term_tests(self) -> pd.DataFrame:
        """Test every term searched, so that the chance of any false finding is at most the level.

        Each is tested in `reference`, given all the terms that do not contain it. The p-values of
        the terms searched are adjusted by Holm's method; those of terms that every candidate holds
        are not. It refuses where the search is too wide to have a reference.

        Returns
        -------
        DataFrame
            A row for each term, with NaN for one that others repeat. `df` counts the columns that
            it adds. The `statistic` is F with `df_num` and `df_denom` degrees of freedom. A curve
            is tested in `n_shapes` shapes, and the statistic is that of the strongest.
            `raw_pvalue` is for the term alone, and `pvalue` allows for the search.

        Notes
        -----
        The statistic is Wald's F = b' V⁻¹ b / df, for the term's coefficients b and their
        covariance V, with Hotelling's correction if V is robust. Where V has too few degrees of
        freedom to be inverted it is Box's, and `df_num` is not whole.

        The shapes of a curve are the line in x and the first four cosines of its ranks. Its raw
        p-value is the Cauchy mean of theirs, with double weight on the first two shapes.

        Holm's method multiplies the ith least of m p-values by m - i + 1, and keeps them in order.

        References
        ----------
        Liu and Xie (2020), Cauchy combination test.

        Holm (1979), A simple sequentially rejective multiple test procedure.

        Examples
        --------
        >>> import statsmodels.api as sm
        >>> import sm_infocrit as ic
        >>> selection = ic.select_terms("STACKLOSS ~ .", sm.datasets.stackloss.load_pandas().data)
        >>> selection.term_tests().pvalue.round(3).to_dict()
        {'AIRFLOW': 0.008, 'WATERTEMP': 0.065, 'ACIDCONC': 0.183}
        """
        return term_tests(self._required("term_tests"))

    def effect(
        self, names: str | Sequence[str], *, alpha: float = 0.05, method: str = "reference"
    ) -> Effect:
        """Estimate coefficients, with intervals that the search cannot have biased.

        Parameters
        ----------
        names : str or list of str
            Any regressors searched, kept or not, named as for `coefficient`. The name of a term
            stands for all its columns, such as the periods of an event study.
        alpha : float, default 0.05
        method : {"reference", "double_selection"}
            A search that is too wide for a reference gets double selection unasked.

        Returns
        -------
        Effect

        Notes
        -----
        The estimates are those of `reference`, which has every term offered. So they do not
        depend on which controls the search kept. A regressor that interacts is read where its
        partners are zero or at their first level, and is refused if that is outside the data. A
        searched curve among those partners is smoothed.

        Double selection chooses the controls again, once to predict the response and once to
        predict each regressor, and keeps them all with the chosen terms. There may then be more
        controls than rows.

        References
        ----------
        Belloni, Chernozhukov and Hansen (2014), Inference on treatment effects after selection
        among high-dimensional controls.

        Examples
        --------
        >>> import statsmodels.api as sm
        >>> import sm_infocrit as ic
        >>> selection = ic.select_terms("STACKLOSS ~ .", sm.datasets.stackloss.load_pandas().data)
        >>> selection.effect(["AIRFLOW", "ACIDCONC"]).coef.round(2).tolist()
        [0.72, -0.15]
        """
        method = one_of(method, "method", ["reference", "double_selection"])
        reference = self._reference if method == "reference" else None
        return effects(self._outcome, reference, self.notes, names, error_rate(alpha))

    def slopes(
        self,
        variables: str | Sequence[str] | None = None,
        *,
        at: Any = None,
        where: Any = None,
        weighted: bool = True,
        alpha: float = 0.05,
        scale: str = "response",
    ) -> Effect:
        """Estimate average marginal effects, through every term that uses a column.

        Parameters
        ----------
        variables : str or list of str, optional
            Columns of the data; by default all that the regressors use. A factor or a 0/1 column
            gives each level against the first, and the slope in a date is per day.
        at : scalar, array_like or dict, optional
            Values to set the variable to in every row, with an estimate for each. A dict sets any
            columns, and gives an estimate for each combination of their values.
        where : array_like of bool or str, optional
            The rows to average over, such as the treated: a flag for each row of the data, or the
            name of a 0/1 column that the formula uses. The model is still fitted to all rows.
        weighted : bool, default True
            Let the average follow the selection's weights. It always follows binomial trials.
        alpha : float, default 0.05
        scale : {"response", "link"}
            With "link", the linear predictor takes the place of the mean. Under a logit or log
            link the result then has `ratios`.

        Returns
        -------
        Effect

        Notes
        -----
        The estimate is the mean over the rows of dm/dx, where m is the mean response in
        `reference`, with any searched curve in x smoothed. The derivative is a central
        difference, which leaves out jumps. The errors are by the delta method with the rows held
        fixed, as in statsmodels' ``get_margeff``.

        References
        ----------
        Wooldridge (2010), Econometric Analysis of Cross Section and Panel Data, section 2.2.

        Examples
        --------
        >>> import sm_infocrit as ic
        >>> selection = ic.select_degree("y ~ poly(x, d)", ic.datasets.load_curve())
        >>> selection.slopes("x", at=[0.5, 1.0]).table.index.tolist()
        [0.5, 1.0]
        """
        alpha = error_rate(alpha)
        averaging = self._averaging("slopes", where, weighted, scale)
        return with_errors(averaging.slopes(variables, at), averaging.reference, self.notes, alpha)

    def contrast(
        self,
        a: Mapping[Any, Any],
        b: Mapping[Any, Any],
        *,
        where: Any = None,
        weighted: bool = True,
        alpha: float = 0.05,
        scale: str = "response",
    ) -> Effect:
        """Estimate the difference in the mean response between two settings of some columns.

        Parameters
        ----------
        a, b : dict
            By column, a value for every row, or one for each. Other columns stay as observed. Set
            the exposure to 1 in both for a difference in rates.
        where, weighted
            As for `slopes`.
        alpha : float, default 0.05
        scale : {"response", "link"}
            With "link", the linear predictor takes the place of the mean. Under a logit or log
            link the result then has `ratios`.

        Returns
        -------
        Effect

        Notes
        -----
        The estimate is the mean over the rows of m(a) - m(b), where m is the mean response in
        `reference`, with any searched curves in the columns that differ smoothed. The errors are
        by the delta method with the rows held fixed.

        References
        ----------
        Graubard and Korn (1999), Predictive margins with survey data.

        Examples
        --------
        >>> import sm_infocrit as ic
        >>> selection = ic.select_degree("y ~ poly(x, d)", ic.datasets.load_curve())
        >>> selection.contrast({"x": 1.0}, {"x": 0.5}).name
        'x = 1 against x = 0.5'
        """
        alpha = error_rate(alpha)
        averaging = self._averaging("contrast", where, weighted, scale)
        return with_errors(averaging.contrast(a, b), averaging.reference, self.notes, alpha)

    def average(self, method: str | None = None, *, rng: Any = 0, progress: bool = True) -> Average:
        """Average the candidates instead of choosing one.

        After a search over terms, the candidates are all the subsets. Where those are too many to
        weigh, they are sampled, and the result says so.

        Parameters
        ----------
        method : {"mallows", "jackknife", "tempered", "aic", "aicc", "bic", "hqic", "ebic", "ehqic"}
            Hansen's weights, Hansen and Racine's, tempered weights, or Akaike weights. The default
            is the first that applies: jackknife for least squares with groups; tempered where terms
            have sizes; bic for other likelihoods; jackknife with weights; and mallows.
        rng : int or numpy.random.Generator, default 0
            A seed or a generator, for subsets that are too many to weigh all and are sampled.
        progress : bool, default True
            Show a bar after two seconds.

        Returns
        -------
        Average

        Notes
        -----
        Mallows weights w are at least 0, sum to 1, and minimise RSS(w) + 2 s² p(w). RSS(w) is that
        of the averaged fit, and p(w) is the weighted mean of the numbers of parameters. Jackknife
        weights minimise the leave-one-out error of the average. Tempered weights are Akaike weights
        from a fifth of the corrected hqic, times a prior that favours small models. For Akaike
        weights, see `model_weights`.

        References
        ----------
        Hansen (2007), Least squares model averaging.

        Hansen and Racine (2012), Jackknife model averaging.

        Examples
        --------
        >>> import sm_infocrit as ic
        >>> selection = ic.select_degree("y ~ poly(x, d)", ic.datasets.load_curve())
        >>> average = selection.average("mallows")
        >>> round(float(average.weights.sum()), 9)
        1.0
        """
        return average_candidates(self._outcome, method, generator(rng), progress)

    def cross_validate(
        self,
        folds: Any = None,
        *,
        repeats: int = 1,
        horizon: int | None = None,
        rng: Any = None,
        n_jobs: int | None = None,
        progress: bool = True,
    ) -> CrossValidation:
        """Estimate the error on new rows by repeating the whole selection without each fold.

        Parameters
        ----------
        folds : int, "loo", array_like, splitter or iterable of pairs, optional
            A number of folds, each row or group in turn, one label a row, an object with
            scikit-learn's `split`, or pairs of training and test positions.
            By default ten random folds, of whole groups under `groups`. A time series gets a
            rolling origin over its second half, and a number is then how often the model is chosen
            anew.
        repeats : int, default 1
            How often to draw random folds.
        horizon : int, optional
            For a rolling origin, how many steps ahead to forecast; 1 by default. It gives a rolling
            origin to a panel, and to rows that only evenly spaced integers put in order.
        rng : int or numpy.random.Generator, optional
            A seed or a generator, as in SciPy.
        n_jobs : int, optional
            joblib workers. The result does not depend on it.
        progress : bool, default True
            Show a bar after two seconds.

        Returns
        -------
        CrossValidation

        Notes
        -----
        The error is the mean loss over the rows left out, each predicted by the model that was
        chosen and fitted without its fold. The loss is the squared error, or with `family` the
        deviance.

        References
        ----------
        Stone (1974), Cross-validatory choice and assessment of statistical predictions.

        Examples
        --------
        >>> import sm_infocrit as ic
        >>> selection = ic.select_degree("y ~ poly(x, d)", ic.datasets.load_curve())
        >>> bool(selection.cross_validate("loo").error > selection.table.loocv.min())
        True
        """
        return cross_validate(
            self._outcome, self.notes, folds, repeats, horizon, generator(rng), n_jobs, progress
        )

    def assess(
        self,
        *,
        n_draws: int | None = None,
        rng: Any = None,
        mean: Any = None,
        sigma2: float | None = None,
        progress: bool = True,
    ) -> Assessment:
        """Estimate the chosen model's error with the search paid for.

        The least Cp of many is too low. This perturbs the response, repeats the whole selection on
        each draw, and adds the optimism of that to the training error. The result is for new y at
        the same x. It refuses `groups`, and a response among the regressors; `cross_validate` takes
        both, and gives the error on new rows.

        Parameters
        ----------
        n_draws : int, optional
            By default 1,000; or 100 after a search over terms and their sizes, which is slower.
        rng : int or numpy.random.Generator, optional
            A seed or a generator, as in SciPy.
        mean : array_like, optional
            Draw about this true mean instead: one value for each row of the data, or for each row
            fitted.
        sigma2 : float, optional
            The noise variance, in place of the largest model's. The criterion does not learn of it.
        progress : bool, default True
            Show a bar after two seconds.

        Returns
        -------
        Assessment

        Notes
        -----
        The optimism of any procedure under squared error is (2 / n) Σ cov(fitted_i, y_i). The
        covariances are estimated over the draws.

        References
        ----------
        Ye (1998), On measuring and correcting the effects of data mining and model selection.

        Efron (2004), The estimation of prediction error: covariance penalties and cross-validation.

        Examples
        --------
        >>> import sm_infocrit as ic
        >>> selection = ic.select_degree("y ~ poly(x, d)", ic.datasets.load_curve())
        >>> selection.assess(rng=0).error > selection.best.cp
        True
        """
        return assess(self._outcome, self.notes, n_draws, generator(rng), mean, sigma2, progress)

    def summary(
        self,
        *,
        coefficients: str | Sequence[str] | None = None,
        columns: str | Sequence[str] | None = None,
        digits: int | None = None,
        title: str | None = None,
    ) -> Summary:
        """The choice, the main criteria and the notes, with `as_text`, `as_html` and `as_latex`.

        Parameters
        ----------
        coefficients : str or list of str, optional
            Regressors or factors to show by candidate, which makes a table of specifications. Each
            estimate has its standard error in brackets, as `coefficient` gives them.
        columns : str or list of str, optional
            Columns of `table`, in the order to show them. By default the main ones that fit the
            page.
        digits : int, optional
            Significant digits, from 1 to 15.
        title : str, optional

        Returns
        -------
        Summary

        Examples
        --------
        >>> import sm_infocrit as ic
        >>> print(ic.select_degree("y ~ poly(x, d)", ic.datasets.load_curve()).summary())
                                        Degree selection
        ...
        Chosen:  degree 6, by cp
        ...
        """
        names = [coefficients] if isinstance(coefficients, str) else coefficients
        estimates = coefficient_tables(self._outcome, [] if names is None else names)
        reference = partial(self._required, "term_tests")
        return view_of(self._outcome).summary(
            reference, self.notes, estimates, columns, digits, title
        )

    def _to_print(self) -> Summary:
        reference = partial(self._required, "term_tests")
        return view_of(self._outcome).summary(reference, self.notes, {}, most_rows=SCREEN_ROWS)

    def plot(self, criteria: str | Sequence[str] | None = None, ax: Any = None) -> Any:
        """Draw the criteria by candidate.

        Degrees get lines, a two-way grid a heat map, compared models ranked dots, and a search over
        terms the terms of each model beside its dot.

        Parameters
        ----------
        criteria : str or list of str, optional
            Columns of `table`. By default the criterion that chose, for degrees with its usual
            companions.
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> import sm_infocrit as ic
        >>> selection = ic.select_degree("y ~ poly(x, d)", ic.datasets.load_curve())
        >>> figure = selection.plot(["aic", "bic"])
        >>> figure.axes[0].get_xlabel()
        'degree'
        """
        return view_of(self._outcome).plot(criteria, ax)

    def plot_fit(self, ax: Any = None, *, x: str | None = None, by: str | None = None) -> Any:
        """Draw the data with the chosen curves, and their 95% bands from `intervals`.

        Each curve has a panel. Other regressors are held at their means and factors at their most
        common level, and the points are then partial residuals. The band is for the curve's shape
        and its mean height, and takes those held values as known. A dummy that is a function of x
        is not held, so its jump is drawn. A binary response, or over 5,000 rows, is shown as binned
        means. A time series with lags or seasons is drawn as observed and fitted values over time.
        A model with no curve is drawn as observed against fitted values.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Several panels share its space.
        x : str, optional
            The one variable to draw along, which may be a factor. By default each that the search
            could curve.
        by : str, optional
            A variable with up to 12 values, each of which gets a curve over its own range of `x`.
            By default the dummies and factors that interact with `x`.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> import sm_infocrit as ic
        >>> selection = ic.select_degree("y ~ poly(x, d)", ic.datasets.load_curve())
        >>> selection.plot_fit().axes[0].get_title()
        'y ~ poly(x, 6)'
        """
        return plot_fit(self._outcome, self._predictor, lambda: self._band, x, by, ax)

    def plot_forecast(
        self, steps: int, data: Any = None, ax: Any = None, *, alpha: float = 0.05
    ) -> Any:
        """Draw the series, its `forecast` and the interval. Each unit of a panel has its own axes.

        A long series shows its last 30 steps, or four times `steps` if that is more. At most 12
        units are drawn; name those that you want in `data`.

        Parameters
        ----------
        steps, data, alpha
            As for `forecast`.
        ax : matplotlib.axes.Axes, optional
            Several units share its space.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> import statsmodels.api as sm
        >>> import sm_infocrit as ic
        >>> data = sm.datasets.nile.load_pandas().data
        >>> formula = "volume ~ lags(volume, d)"
        >>> selection = ic.select_degree(formula, data, degrees=[1, 2], time="year")
        >>> selection.plot_forecast(10).axes[0].get_xlabel()
        'year'
        """
        table = self.forecast(steps, data, alpha=alpha, progress=self._outcome.progress)
        return plot_forecast(self._outcome, table, alpha, ax)

    def __getstate__(self) -> State:
        if self._outcome.request.dataset.partitions:
            # A pickle cannot go back to the frame, so the passes that these need are made now.
            self._fit(self._outcome.scores.winner)
            self.summary()
        return write_outcome(self._outcome) | {"notes": write_notes(self.notes)}

    def __setstate__(self, state: State) -> None:
        if format_of(state) >= 3:
            self._outcome = read_outcome(state)
            self.notes = read_notes(state["notes"])
        else:
            self._outcome = read_old_outcome(state)
            self.notes = read_old_notes(state["notes"])
        self._fits = {}

    @cached_property
    def _predictor(self) -> Predictor:
        return candidate(self._outcome, self._outcome.scores.winner)

    @cached_property
    def _reference(self) -> Reference | None:
        return Reference.of(self._outcome)

    def _required(self, needer: str) -> Reference:
        return require(self._outcome, self._reference, needer)

    def _averaging(self, needer: str, where: Any, weighted: Any, scale: Any) -> Averaging:
        is_on_link_scale = one_of(scale, "scale", ["response", "link"]) == "link"
        return Averaging(self._required(needer), where, bool(weighted), is_on_link_scale)

    @cached_property
    def _band(self) -> Band:
        return Band.of(self._outcome, self._predictor, self._reference)

    def _encoded(self, data: Any, predictor: Predictor) -> Encoding:
        """New data as a predictor reads it; by default the selection's own."""
        encoding = predictor.encoding
        if data is None:
            return encoding
        return encoding.on(self._outcome.request.search.reader.read_new(encoding, data))

    def _fit(self, position: int) -> Any:
        """A candidate's result. It is kept, unless the user has called `remove_data` on it."""
        had_rows = not self._outcome.request.dataset.partitions
        if position in self._fits and not (had_rows and self._fits[position].model.exog is None):
            return self._fits[position]
        if position == self._outcome.scores.winner:
            predictor = self._predictor
        else:
            predictor = candidate(self._outcome, position)
        self._fits[position] = result_of(self._outcome, position, predictor)
        return self._fits[position]
