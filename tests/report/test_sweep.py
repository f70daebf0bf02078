from dataclasses import replace

import pandas as pd
import pytest

from parcelle.core.storage import Location
from parcelle.corpus.store import Corpus
from parcelle.evaluation.scoreboard import Comparison
from parcelle.report.sweep import sweep_page, verdict
from parcelle.sweeps import results as sweep_results
from parcelle.sweeps.running import plan_sweep


@pytest.fixture(scope="module")
def searched(cohort, tmp_path_factory):
    """A search's made-up trials, under real settings that name a person and a folder. Returns those too."""
    folder, subject = tmp_path_factory.mktemp("sweep"), Corpus(cohort).scans["subject"][3]
    (folder / "base.yaml").write_text("train: {epochs: 1}")
    (folder / "rows.yaml").write_text(f"base: {folder / 'base.yaml'}\ngrid:\n  Seed:\n    one: {{seed: 1}}")
    where = f"data.where=subject != '{subject}' and age > 5"
    settings = [where, f"recipe.{where}", f"cluster.storage={folder}/runs"]
    blank = plan_sweep(folder / "rows.yaml", cohort, None, "rows", settings).blank
    trials = pd.DataFrame(
        {
            "trial": [0, 1, 2],
            "train.learning_rate": [0.01, 0.1, 1.0],
            "status": ["finished", "finished", "failed"],
            "score": [0.7, 0.6, None],
            "error": [
                None,
                None,
                f"No space left on device: '{folder}/runs/weights', at scan sub-{subject}_aal",
            ],
        }
    )
    test = sweep_results.TestScore(
        20, 0.71, 0.7, Comparison("auc", 0.01, -0.1, 0.12, 0.8, 0.2, "not distinguishable")
    )
    return replace(blank, trials=trials, varied=["train.learning_rate"], winner=0, test=test), subject, folder


@pytest.mark.parametrize("importance", [{}, {"train.learning_rate": 1.0}])
def test_the_page_has_the_settings_and_the_failures_with_no_id_or_path(searched, importance, tmp_path):
    results, subject, folder = searched
    sweep_page(replace(results, importance=importance), lines=False).save(Location.of(tmp_path))
    written = "".join(file.read_text() for file in tmp_path.rglob("*.*"))
    assert subject not in written and str(folder) not in written
    assert written.count("data.where=subject != ... and age &gt; 5") == 2
    assert "Trial 2 failed: No space left on device" in written
    assert (tmp_path / "tables/importance.csv").exists() is bool(importance)


def test_a_searchs_verdict_is_on_its_test_people(searched):
    assert verdict(searched[0]) == (
        "On 20 test people, the winner's AUC is 0.710: not distinguishable from tangent ridge (0.700), a difference of "
        "+0.010 (95% interval −0.100 to +0.120)."
    )
