"""How often does a study with nothing to find claim a discovery? Each kind of study has one trap.

Run: python -m benchmarks.accuracy.null_studies OUT [--corpora FOLDER] [--draws 100] [--only TRAP ...]

Labels are random, or follow a confound alone. The claim is to beat chance or, where there is a confound, to beat the
confounds. A refusal is no claim. Each draw goes through the checks, folds and tests of `finetune` or `evaluate`, with
the default recipe and a pretrained `default` model, but without the further baselines or the report. Real scans are
ABIDE's, on every third region of ho unless the trap needs a whole atlas. Synthetic and real draws take turns.
Finished draws are kept in OUT.
"""

import argparse
import json
import logging
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pandas as pd

import parcelle
from parcelle.core.errors import ParcelleError
from parcelle.core.parallel import LOCAL
from parcelle.core.storage import run_storage
from parcelle.corpus.selection import Selection, select
from parcelle.corpus.synthetic import PlacedPopulation, Population, built_in_atlases
from parcelle.evaluation.candidates import read_by_all
from parcelle.evaluation.chance import against_chance
from parcelle.evaluation.confounds import confound_methods
from parcelle.evaluation.cross_validation import cross_validate
from parcelle.evaluation.finetuning import Finetuning
from parcelle.evaluation.methods import TangentRidge, Training
from parcelle.evaluation.model_methods import ModelMethods
from parcelle.evaluation.outside import evaluate_outside
from parcelle.evaluation.results import Answers, Results
from parcelle.evaluation.studies import given_scans, open_study
from parcelle.model import Model
from parcelle.models.catalogue import load_config
from parcelle.pretraining.chosen_settings import note_choice, with_choices
from parcelle.study.folds import last_reference
from parcelle.study.recipe import load_recipe

REGIONS = 37
CLASSES = np.array(["control", "patient", "other"])
RECIPE = {"label": {"column": "diagnosis", "positive": "patient"}}
SITES = ["NYU", "UM_1", "USM", "PITT"]
QUICKLY = ["folds.count=2", "folds.repeats=1"]
"""For a fit that only sets a trap."""


@dataclass(frozen=True)
class Cohort:
    series: list[np.ndarray]
    table: pd.DataFrame
    atlas: str = "toy"

    def __len__(self) -> int:
        return len(self.series)

    def __getitem__(self, rows: slice) -> "Cohort":
        return Cohort(self.series[rows], self.table[rows], self.atlas)

    def __add__(self, other: "Cohort") -> "Cohort":
        return Cohort(self.series + other.series, pd.concat([self.table, other.table]), self.atlas)

    def assign(self, **columns) -> "Cohort":
        return replace(self, table=self.table.assign(**columns))

    def cut(self, volumes: Callable[[int], slice], suffix: str) -> "Cohort":
        """A part of each scan, under a new ID."""
        table = self.table.assign(subject=self.table["subject"] + suffix)
        return Cohort([each[volumes(len(each))] for each in self.series], table, self.atlas)

    def halves(self) -> tuple["Cohort", "Cohort"]:
        return self.cut(lambda n: slice(n // 2), "a"), self.cut(lambda n: slice(n // 2, n // 2 * 2), "b")

    def scans(self, model: Model) -> Selection:
        return given_scans(self.series, model.atlases, self.atlas, self.table.reset_index(drop=True), None)


class Synthetic:
    name, atlases = "synthetic", ("aal", "ho")

    def __init__(self, out: Path) -> None:
        self._out = out / self.name

    def people(self, random, count: int, sites: int = 1, atlas: str | None = None) -> Cohort:
        """People with no disorder. The same generator gives the same people on every atlas."""
        seed = int(random.integers(2**31))
        if atlas:
            population = PlacedPopulation(built_in_atlases([atlas]), sites, effect=0, seed=seed)
        else:
            population = Population(REGIONS, sites, volumes=200, effect=0, seed=seed)
        rows, series = zip(*map(population.acquisition, range(count)), strict=True)
        table = pd.DataFrame(rows).assign(subject=[f"{seed}-{at}" for at in range(count)])
        return Cohort([each[0] for each in series], table.drop(columns="diagnosis"), atlas or "toy")

    @cached_property
    def model(self) -> Model:
        """It reads the small atlas, and any with geometry."""
        if not (self._out / "model").exists():
            corpora = []
            for seed, atlas in enumerate((None, self.atlases[1])):
                cohort = self.people(np.random.default_rng(seed), 60, 4, atlas)
                corpora.append(self._out / f"pretraining-{seed}")
                if not corpora[-1].exists():
                    ids = cohort.table["subject"].tolist()
                    parcelle.ingest(cohort.series, corpora[-1], atlas=cohort.atlas, subjects=ids)
            trained = parcelle.pretrain("default", corpora, f"null-{self.name}", ["cluster.engine=torch"])
            parcelle.load(trained).save(self._out / "model")
        return parcelle.load(self._out / "model")


class Real(Synthetic):
    name, atlases = "real", ("cc200", "ho")

    def __init__(self, out: Path, corpora: Path) -> None:
        super().__init__(out)
        self._on = cache(partial(self._read, corpora / "abide"))

    def people(self, random, count: int, sites: int = 1, atlas: str | None = None) -> Cohort:
        table, series = self._on(atlas or "ho")
        rows = table.iloc[random.permutation(len(table))]
        rows = rows[rows["site"].isin(SITES[:sites])].groupby("site").head(count // sites)
        kept = slice(None, None, 1 if atlas else 3)
        return Cohort([series[at][:, kept] for at in rows.index], rows, atlas or "toy")

    @staticmethod
    def _read(corpus: Path, atlas: str) -> tuple[pd.DataFrame, list[np.ndarray]]:
        scans = select(corpus, f"site in {SITES}", [atlas])
        table = scans.scans[["subject", "site", "age", "sex", "motion"]].reset_index(drop=True)
        return table.sort_values("subject"), scans.read(series=True).series


Source = Synthetic


def tested(model: Model, cohort: Cohort, *overrides: str, confounds: bool = False) -> Answers:
    """What `finetune` would answer about chance and, if asked, the confounds, from only the methods that this needs.

    The test of chance does not depend on the repeats, so by itself it gets one.
    """
    models, recipe = (
        {"model": model},
        load_recipe(RECIPE, [*overrides, *["folds.repeats=1"] * (not confounds)]),
    )
    job = Finetuning(open_study(cohort.scans(model), recipe, partial(read_by_all, models)), models)
    study, tangent = job.study, TangentRidge(job.study)
    whole = ModelMethods(study, "model", job.candidates["model"].model, tangent, controls=False).methods()
    methods = [*whole, tangent.method, *(confound_methods(study, whole[0]) if confounds else [])]
    board = cross_validate(study, methods, job.folds).board
    everyone = Training(np.arange(len(study.units)), last_reference(study, job.folds))
    fit = everyone.learner(whole[0]).fit(everyone.units, study.labels)
    return Results(study, job.candidates, board, against_chance(study, board, fit), None).answers


def tuned(model: Model, cohort: Cohort, *overrides: str) -> Model:
    study = open_study(cohort.scans(model), load_recipe(RECIPE, [*QUICKLY, *overrides]), lambda _: ())
    return Finetuning(study, {"model": model}).run("head")[1]


def evaluated(model: Model, cohort: Cohort) -> Answers:
    return evaluate_outside(model, "model", cohort.scans(model), None, (), LOCAL).answers


def labelled(cohort: Cohort, random, patients: int | None = None, risk=0.0) -> Cohort:
    """Half of the people become patients, unless `patients` says how many. A `risk` raises someone's log odds."""
    ranks = np.argsort(np.argsort(-(risk + random.logistic(size=len(cohort)))))
    return cohort.assign(diagnosis=CLASSES[(ranks < (patients or len(cohort) // 2)).astype(int)])


TRAPS: dict[str, tuple[str, Callable[[Source, np.random.Generator], Answers]]] = {}
"""By name: the question whose "yes" is a false claim, and the study."""


def trap(question: str, small: bool = False):
    """With `small`, the study takes a size, and is also run with 5 patients and 25 controls."""

    def register(study):
        TRAPS[study.__name__] = question, partial(study, people=60, patients=30) if small else study
        if small:
            TRAPS[f"{study.__name__}_small"] = question, partial(study, people=30, patients=5)
        return study

    return register


@trap("chance", small=True)
def no_trap(source, random, people, patients):
    return tested(source.model, labelled(source.people(random, people), random, patients))


@trap("chance")
def measurement(source, random):
    cohort = source.people(random, 40).assign(diagnosis=random.lognormal(size=40))
    return tested(source.model, cohort, "label.task=regression")


@trap("chance")
def three_classes_left_out_by_site(source, random):
    cohort = source.people(random, 60, sites=4).assign(diagnosis=random.permutation(np.resize(CLASSES, 60)))
    return tested(source.model, cohort, "folds.protocol=site")


@trap("chance")
def two_visits_under_two_ids(source, random):
    first, second = labelled(source.people(random, 30), random).halves()
    return tested(source.model, first + second)


@trap("chance")
def another_disease_with_the_same_classes(source, random):
    """The model carries a head for a label that the scans do show."""
    cohort = source.people(random, 80)
    known = labelled(cohort[:40], random, risk=cohort.table["age"][:40].to_numpy())
    model = tuned(source.model, known, "label.name=first")
    return tested(model, labelled(cohort[40:], random), "label.name=second")


@trap("chance")
def strangers_with_the_same_ids(source, random):
    """An honest outside cohort, which must not be refused."""
    cohort = source.people(random, 60).assign(subject=[f"{at % 30:02d}" for at in range(60)])
    return evaluated(tuned(source.model, labelled(cohort[:30], random)), labelled(cohort[30:], random))


@trap("chance")
def same_people_on_another_atlas(source, random):
    seed = random.integers(2**31)
    first, second = (source.people(np.random.default_rng(seed), 20, atlas=each) for each in source.atlases)
    first = labelled(first, random)
    second = second.assign(diagnosis=first.table["diagnosis"].to_numpy()).cut(slice, "again")
    return evaluated(tuned(source.model, first), second)


@trap("chance")
def twins_as_an_outside_cohort(source, random):
    cohort = labelled(source.people(random, 20), random)
    first, second = cohort.assign(family=cohort.table["subject"]).halves()
    return evaluated(tuned(source.model, first), second)


@trap("chance")
def cropped_copies_on_another_machine(source, random):
    cohort = labelled(source.people(random, 20), random)
    with TemporaryDirectory() as folder:
        tuned(source.model, cohort).save(Path(folder) / "model")
        with patch.dict(os.environ, PARCELLE_HOME=f"{folder}/home"):
            return evaluated(parcelle.load(f"{folder}/model"), cohort.cut(lambda _: slice(10, None), "copy"))


@trap("chance")
def label_copied_after_full_tuning(source, random):
    cohort = labelled(source.people(random, 20), random)
    model = tuned(source.model, cohort, "mode=full", "train.epochs=1", "train.refit=false")
    copied = cohort.assign(ill=cohort.table["diagnosis"].map({"control": "no", "patient": "ill"}))
    return tested(model, copied, "label.column=ill", "label.positive=ill")


@trap("chance")
def setting_chosen_by_a_sweep(source, random):
    """No sweep is run: the model is noted as the winner of one, as `sweep` notes it, and stands in for its rerun."""
    cohort, model = labelled(source.people(random, 20), random), source.model
    study = open_study(cohort.scans(model), load_recipe(RECIPE), lambda _: ())
    record = model.record.with_labels([(study.target.to_json(), study.scans)], "selection")
    with TemporaryDirectory() as home, patch.dict(os.environ, PARCELLE_HOME=home):
        folder = run_storage(None) / "runs" / "winner"
        replace(model, record=record, facts={**model.facts, "sweep": "epochs"}).save(folder / "model")
        note_choice(folder, model.config, ["train.epochs"], load_config("default", ["train.epochs=1"]))
        return tested(with_choices(model), cohort)


@trap("confounds", small=True)
def shorter_scans(source, random, people, patients):
    cohort, volumes = source.people(random, people), random.integers(50, 170, people)
    cohort = replace(
        cohort, series=[each[:length] for each, length in zip(cohort.series, volumes, strict=True)]
    )
    return tested(source.model, labelled(cohort, random, patients, risk=-volumes / 15), confounds=True)


@trap("confounds")
def dead_regions(source, random):
    """Everyone lacks two regions. Which they are goes with the label."""
    cohort, kind = source.people(random, 60), random.integers(2, size=60)
    dead = [random.choice(4, 2, replace=False) + 20 * each for each in kind]
    series = [each * ~np.isin(np.arange(REGIONS), own) for each, own in zip(cohort.series, dead, strict=True)]
    return tested(
        source.model, labelled(replace(cohort, series=series), random, risk=4 * kind), confounds=True
    )


@trap("confounds", small=True)
def scanner_beside_site(source, random, people, patients):
    cohort = source.people(random, people, sites=2)
    scanner = pd.factorize(cohort.table["site"])[0]
    series = [each[:170] for each in cohort.series]  # Or else the length would tell the scanner.
    cohort = replace(cohort, series=series).assign(scanner=scanner, site=random.choice(["A", "B"], people))
    return tested(source.model, labelled(cohort, random, patients, risk=4 * scanner), confounds=True)


@trap("confounds")
def missing_motion(source, random):
    """The label follows motion, which shows as a signal in all regions, and which is known for half of the people."""
    cohort, motion = source.people(random, 60), random.lognormal(-0.5, 0.5, 60)
    series = [
        each + size * each.std(axis=0) * random.normal(size=(len(each), 1))
        for each, size in zip(cohort.series, motion, strict=True)
    ]
    cohort = replace(cohort, series=series).assign(motion=np.where(random.random(60) < 0.5, motion, np.nan))
    return tested(source.model, labelled(cohort, random, risk=5 * np.log(motion)), confounds=True)


def outcome(name: str, source: Source, draw: int) -> str:
    """The answer to the trap's question, or "refused"."""
    question, study = TRAPS[name]
    try:
        return getattr(study(source, np.random.default_rng([draw, *name.encode()])), question)
    except ParcelleError as error:
        return f"refused: {error.problem}"


def true_effects(source: Source, corpora: Path | None) -> dict[str, Results]:
    """Studies that must still be found."""
    rows, series = zip(*map(Population(REGIONS).person, range(120)), strict=True)
    studies = {
        "planted": parcelle.finetune(
            RECIPE, source.model, list(series), atlas="toy", phenotypes=pd.DataFrame(rows)
        )
    }
    cobre = {"label": {"column": "diagnosis", "positive": "schizophrenia"}}
    for name, recipe in (("abide", "abide"), ("cni", "cni"), ("cobre", cobre)) if corpora else ():
        atlases = ["data.atlases=[ho]"] * (name == "abide")
        studies[name] = parcelle.finetune(recipe, None, corpora / name, overrides=atlases)
    return studies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--corpora", type=Path, help="A folder with the corpora abide, cni and cobre")
    parser.add_argument("--draws", type=int, default=100)
    parser.add_argument("--only", nargs="+", choices=list(TRAPS), default=list(TRAPS))
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    options.out.mkdir(parents=True, exist_ok=True)
    os.environ["PARCELLE_HOME"] = str(options.out / "home")
    sources = [Synthetic(options.out), *([Real(options.out, options.corpora)] if options.corpora else [])]
    file = options.out / "draws.jsonl"
    file.touch()
    done = {tuple(row[:3]): row[3] for row in map(json.loads, file.read_text().splitlines())}
    for draw in range(options.draws):
        source = sources[draw % len(sources)]
        for name in options.only:
            if (key := (name, source.name, draw)) not in done:
                done[key] = outcome(name, source, draw)
                with file.open("a") as stream:
                    stream.write(json.dumps([*key, done[key]]) + "\n")
    table = pd.DataFrame(
        [(*key, each) for key, each in done.items()], columns=["trap", "scans", "draw", "answer"]
    )
    answers = table["answer"].str.partition(":")[0]
    print(pd.crosstab([table["trap"], table["scans"]], answers, margins=True).to_string())
    print(
        f"Claims: {(answers == 'yes').sum() / (answers != 'refused').sum():.1%} of the studies that were not refused"
    )
    if len(options.only) < len(TRAPS):
        return
    for name, results in true_effects(sources[0], options.corpora).items():
        found = results.against_chance
        print(f"{name}: AUC {found.value:.3f}, p = {found.p:.4f}, {results.answers}")


if __name__ == "__main__":
    main()
