"""The first draw of each trap in benchmarks/accuracy/null_studies.py."""

import pytest

from benchmarks.accuracy.null_studies import TRAPS, Synthetic, outcome, true_effects

SEEN_BEFORE = {
    "same_people_on_another_atlas",
    "twins_as_an_outside_cohort",
    "cropped_copies_on_another_machine",
    "label_copied_after_full_tuning",
    "setting_chosen_by_a_sweep",
}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return Synthetic(tmp_path_factory.mktemp("null"))


@pytest.mark.parametrize("trap", TRAPS)
def test_a_study_with_nothing_to_find_claims_nothing(trap, source):
    expected = "refused: model was trained on, or chosen by" if trap in SEEN_BEFORE else "not shown"
    assert outcome(trap, source, 0).startswith(expected)


def test_a_planted_disorder_is_still_found(source):
    answers = true_effects(source, None)["planted"].answers
    assert (answers.chance, answers.confounds) == ("yes", "yes")
