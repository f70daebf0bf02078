import shlex

import parcelle
from tests.support.cohorts import QUICK, tiny_model


def test_the_terminal_names_the_heads_that_shared_people_switch_off_and_a_filter_that_brings_them_back(
    cohort, caplog
):
    first = [*QUICK, "data.where=subject <= 'synthetic-00040'"]
    model = parcelle.finetune("synthetic", tiny_model(cohort), cohort, overrides=first).model
    shared = parcelle.finetune(
        "age", model, cohort, overrides=[*QUICK, "data.where=subject > 'synthetic-00030'"]
    )
    assert "tangent_prior" not in shared.scores.index
    (said,) = (each.getMessage() for each in caplog.records if "not used" in each.getMessage())
    assert "10 of these people, so this head is not used: synthetic." in said

    advised = shlex.split(said[said.index("data.where") :].removesuffix("."))
    apart = parcelle.finetune("age", model, cohort, overrides=[*QUICK, *advised])
    assert "tangent_prior" in apart.scores.index
    assert apart.study.people == shared.study.people - 10
