"""TEMPORARY"""

from dataclasses import replace


def with_family_errors(outcome):
    scores = outcome.scores
    covariance, remarks = outcome.likelihood.default_errors(
        outcome.encoding, scores.chosen, scores.table, scores.criterion, outcome.covariance
    )
    scores = replace(scores, remarks=[*remarks, *scores.remarks])
    return replace(outcome, covariance=covariance, scores=scores)


def dispersion_found(outcome):
    scores = outcome.scores
    return outcome.likelihood._dispersion_of_table(outcome.encoding, scores.chosen, scores.table)


def new_trials(predictor, on):
    return predictor.trials(on)
