import pandas as pd
import pytest

from parcelle.workflows.benchmark import benchmark
from tests.support.cohorts import QUICK, tiny_model


@pytest.mark.slow
def test_a_benchmark_on_ray_gives_the_scores_of_one_without(cohort, tmp_path, request):
    (tmp_path / "suite.yaml").write_text(f"- {{recipe: synthetic, corpus: {cohort}}}")

    def scores(name):
        overrides = [*QUICK, "draws=8", "label_counts=[10]", f"storage={tmp_path / name / 'kept'}"]
        return benchmark(
            tmp_path / "suite.yaml", tiny_model(cohort), tmp_path / name / "out", overrides
        ).scores()

    here = scores("here")
    request.getfixturevalue("ray_address")
    pd.testing.assert_frame_equal(scores("there"), here)
