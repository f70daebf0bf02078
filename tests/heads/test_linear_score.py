import numpy as np
import pytest

from parcelle.heads.calibration import Calibration
from parcelle.heads.linear_score import DESIGN, EMBEDDING, TANGENT, LinearScore, mean_score, side_by_side

random = np.random.default_rng(0)
SIZES = {EMBEDDING: 4, TANGENT: 6, DESIGN: 2}
INPUTS = {name: random.normal(size=(7, size)) for name, size in SIZES.items()}
MATRIX, BIAS = random.normal(size=(3, 2)), random.normal(size=3)
FIRST = LinearScore({name: random.normal(size=(SIZES[name], 3)) for name in (EMBEDDING, DESIGN)}, 2 * BIAS)
SECOND = LinearScore({name: random.normal(size=(SIZES[name], 3)) for name in (TANGENT, DESIGN)})


@pytest.mark.parametrize(
    "formula",
    [
        pytest.param(lambda a, b: a + b, id="sum"),
        pytest.param(lambda a, b: np.float64(0.3) * a - b * 2, id="scaled difference"),
        pytest.param(lambda a, b: BIAS + a, id="shift"),
        pytest.param(lambda a, b: a @ MATRIX + b @ MATRIX, id="matrix"),
        pytest.param(Calibration(np.array([0.5, 2.0]), BIAS), id="calibration"),
    ],
)
def test_a_formula_gives_the_same_on_weights_as_on_scores(formula):
    np.testing.assert_allclose(formula(FIRST, SECOND)(**INPUTS), formula(FIRST(**INPUTS), SECOND(**INPUTS)))


@pytest.mark.parametrize(
    ("join", "expected"), [(mean_score, lambda each: np.mean(each, axis=0)), (side_by_side, np.hstack)]
)
def test_scores_join_as_arrays_do(join, expected):
    np.testing.assert_allclose(join([FIRST, SECOND])(**INPUTS), expected([FIRST(**INPUTS), SECOND(**INPUTS)]))


def test_a_part_needs_its_own_input_alone():
    part = FIRST.part(EMBEDDING)
    np.testing.assert_allclose(
        part(embedding=INPUTS[EMBEDDING]), INPUTS[EMBEDDING] @ FIRST.weights[EMBEDDING]
    )
    assert part.uses(EMBEDDING) and not part.uses(DESIGN) and not (part * 0).uses(EMBEDDING)
