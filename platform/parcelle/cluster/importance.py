"""A search space in Optuna's terms, and how much each of its keys mattered."""

from collections.abc import Sequence
from typing import Any

import optuna

from parcelle.cluster.search_space import Range, SearchConfig
from parcelle.core.process import only_errors


@only_errors("optuna")
def importance(search: SearchConfig, scored: Sequence[tuple[dict[str, Any], float]]) -> dict[str, float]:
    """Each key's share of the variation in score (fANOVA), or nothing if there is too little to go on."""
    if len(scored) < 4 or len({score for _, score in scored}) < 2:
        return {}
    study, space = optuna.create_study(direction="maximize"), distributions(search)
    study.add_trials(
        optuna.create_trial(params=point, distributions=space, value=score) for point, score in scored
    )
    return optuna.importance.get_param_importances(
        study, evaluator=optuna.importance.FanovaImportanceEvaluator(seed=0)
    )


def distributions(search: SearchConfig) -> dict[str, optuna.distributions.BaseDistribution]:
    def one(values: Range | list[Any]) -> optuna.distributions.BaseDistribution:
        if isinstance(values, list):
            return optuna.distributions.CategoricalDistribution(values)
        if isinstance(values.low, int) and isinstance(values.high, int):
            return optuna.distributions.IntDistribution(values.low, values.high, values.log)
        return optuna.distributions.FloatDistribution(values.low, values.high, values.log)

    return {key: one(values) for key, values in search.space.items()}
