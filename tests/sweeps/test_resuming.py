import pytest

from parcelle.corpus.selection import select
from parcelle.people.duplicates import overrule
from parcelle.sweeps import grid
from parcelle.sweeps.running import plan_sweep
from tests.support.graphs import SMALL
from tests.support.sweeps import run_here


@pytest.fixture
def planned(cohort, tmp_path):
    (tmp_path / "rows.yaml").write_text(
        "{base: gmae, seeds: [0], grid: {Model: {a: {}, b: {method: tangent}}}}"
    )
    overrides = [*SMALL, "train.epochs=1", "folds.repeats=1", f"cluster.storage={tmp_path}"]
    return lambda: plan_sweep(tmp_path / "rows.yaml", cohort, None, "rows", overrides)


def test_a_sweep_resumes_within_a_release_and_starts_again_under_another(planned, monkeypatch):
    ran = []
    ridge = run_here(planned(), ran).summary.iloc[1]
    assert (ridge["tangent_difference"], ridge["tangent_low"], ridge["tangent_high"]) == (0, 0, 0)
    run_here(planned(), ran)
    assert len(ran) == 2
    monkeypatch.setattr("parcelle.core.cache.code_version", lambda: "9.9.9")
    run_here(planned(), ran)
    assert len(ran) == 4


@pytest.mark.parametrize(
    ("files", "again"), [("*.entry", 0), ("trials/*/*.entry", 2), ("trials/*/model/*.safetensors", 2)]
)
def test_what_is_truncated_is_made_again(planned, tmp_path, files, again):
    first, ran = run_here(planned()), []
    for file in list(tmp_path.glob(f"sweeps/*/{files}")) or pytest.fail("Nothing is kept there."):
        file.write_bytes(file.read_bytes()[:20])
    assert run_here(planned(), ran).summary.equals(first.summary)
    assert len(ran) == again


def test_a_trial_on_another_node_keeps_the_drivers_groups_and_does_not_search_again(
    planned, cohort, tmp_path, monkeypatch
):
    monkeypatch.setenv("PARCELLE_HOME", str(tmp_path / "driver"))
    pair = sorted(select(cohort).scans["person"][:2])
    overrule(*pair, same=True)
    context = planned().context
    trial = grid._lay_out(context)[1][0]
    monkeypatch.setenv("PARCELLE_HOME", str(tmp_path / "node"))
    list(trial.run(context))
    assert trial.folder.state["finished"] and any(set(pair) <= set(group) for group in trial.linked)
    assert not (tmp_path / "node/cache/fingerprints").exists()


def test_a_choice_that_picks_out_people_loses_its_name(cohort, tmp_path):
    (tmp_path / "rows.yaml").write_text(
        "grid: {People: {all: {}, adults: {data.where: age > 18}, "
        "without synthetic-00007: {data: {where: subject != 'synthetic-00007'}}}}"
    )
    plan = plan_sweep(tmp_path / "rows.yaml", cohort, None, "rows", []).context.plan
    assert [labels["People"] for labels, _ in plan.rows([], {})] == ["all", "adults", "choice 3"]
