"""`parcelle demo`: the whole path, on synthetic cohorts."""

import logging
import shlex
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from parcelle.atlases.matching import best_names
from parcelle.core.storage import Location, locked
from parcelle.corpus.store import Corpus, Place
from parcelle.evaluation.results import Results
from parcelle.norms.deviations import Deviations
from parcelle.tracking.models import ModelLike, load
from parcelle.training.loop import Report
from parcelle.workflows.calibrate import calibrate
from parcelle.workflows.deviations import deviations
from parcelle.workflows.embed import embed
from parcelle.workflows.finetune import finetune
from parcelle.workflows.ingest import ingest
from parcelle.workflows.predict import predict
from parcelle.workflows.pretrain import pretrain
from parcelle.workflows.synth import synth

_HEALTHY = "diagnosis == 'control'"
_CONTROLS = f"{_HEALTHY} and subject <= 'synthetic-00040'"
_HEAD_AND_NORMS = ["targets=[synthetic]", f"norms.where={_HEALTHY}"]
_SMALL_RESTORER = ["data.atlases=[aal]", "data.fraction=0.2", "train.epochs=1"]
_LESION = [42, 44, 46]

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Filled:
    """How well the hidden regions of one scan were filled in."""

    regions: int
    error: float
    """The root mean square error of their connections."""
    error_of_mean: float
    """The same, if the mean of the lab's other scans is taken instead."""


@dataclass(frozen=True)
class Demo:
    results: Results
    """Of fine-tuning in the small lab."""
    ranked: pd.DataFrame
    """`predict`'s table for the new site, with each person's true `diagnosis`."""
    diagnosed: pd.DataFrame
    """The same, after calibration."""
    filled: Filled
    patient: str
    """The ID of one of the small lab's patients."""
    lesion: list[str]
    """The regions that were cut off in that patient."""
    deviations: Deviations
    """Of the small lab, with that patient's connections."""


def demo(out: Place = "parcelle-demo", on_report: Callable[[Report], None] = lambda report: None) -> Demo:
    """Pretrain, fine-tune in a small lab, diagnose at a new site, restore a scan, and find a patient's deviations.

    Args:
        out: The folder for everything that it writes. An earlier demo there is replaced.
        on_report: Called with the progress of pretraining every few steps.

    Returns:
        The `results` of fine-tuning, the new site's tables before (`ranked`) and after calibration (`diagnosed`),
        how well a scan was `filled` in, and the lab's `deviations`.
    """
    folder = Location.of(out)
    with locked(str(folder)):
        if not (marker := folder / ".parcelle-demo").exists():
            folder.require_empty()
            marker.write(b"")
        return _steps(folder, on_report)


def _steps(folder: Location, on_report: Callable[[Report], None]) -> Demo:
    corpus, lab, site = folder / "corpus", folder / "small-lab", folder / "new-site"
    embeddings, results, calibrated = folder / "embeddings.parquet", folder / "results", folder / "calibrated"

    logger.info(
        "1. Pretrain on a large cohort on two atlases, with a head for its diagnoses and norms from its controls."
    )
    _synth(corpus, ["aal", "schaefer100x7"], scans=240, sites=4, seed=0)
    _show("pretrain default --data {} --name demo {} {}", corpus, *_HEAD_AND_NORMS)
    model = pretrain("default", corpus, "demo", _HEAD_AND_NORMS, on_report).uri
    _show("embed {} --data {} --out {}", model, corpus, embeddings)
    embed(model, corpus, embeddings)

    logger.info("\n2. Fine-tune in a small lab, starting from that head.")
    local = _synth(lab, ["aal"], scans=80, sites=1, seed=1)
    _show("finetune synthetic --model {} --data {} --out {} --overwrite", model, lab, results)
    tested = finetune("synthetic", model, lab, results, overwrite=True)

    logger.info("\n3. Rank the people of a new site, on an atlas that the model has never seen.")
    people = _synth(site, ["cc200"], scans=120, sites=1, seed=2)
    ranked = _predict(results / "model", people, folder / "ranking.csv")

    logger.info("\n4. Calibrate on 20 of that site's controls, and diagnose the others.")
    _show(
        "calibrate {} --data {} --out {} --controls {} --overwrite",
        results / "model",
        site,
        calibrated,
        _CONTROLS,
    )
    calibrate((results / "model").uri, site, calibrated, _CONTROLS, overwrite=True)
    diagnosed = _predict(calibrated, people, folder / "diagnoses.csv")

    logger.info("\n5. Pretrain a restorer without labels, hide part of a scan, and fill it in again.")
    _show("pretrain restorer --data {} --name demo-restorer {} {} {}", corpus, *_SMALL_RESTORER)
    filled = _hide_and_fill(pretrain("restorer", corpus, "demo-restorer", _SMALL_RESTORER, on_report), local)

    logger.info(
        "\n6. Cut off three regions in one of the small lab's patients, and compare everyone with the norms."
    )
    lesioned, pages = folder / "lesioned", folder / "deviations"
    patient, lesion = _cut_off(local, lesioned)
    command = "deviations {} --data {} --out {} --controls {} --person {} --overwrite"
    _show(command, model, lesioned, pages, _HEALTHY, patient)
    found = deviations(model, lesioned, pages, _HEALTHY, person=patient, overwrite=True)
    return Demo(tested, ranked, diagnosed, filled, patient, lesion, found)


def _hide_and_fill(restorer: ModelLike, lab: Corpus) -> Filled:
    """Hide every tenth region of one scan, and restore it beside nine whole scans of its site."""
    whole = lab.scans.query("dead_regions == 0")[:10]
    truth, *others = map(lab.matrix, whole["scan"])
    hidden = np.arange(len(truth)) % 10 == 0
    lost = np.logical_or.outer(hidden, hidden)
    matrices, _ = load(restorer).restore([np.where(lost, np.nan, truth), *others], whole["atlas"].iloc[0])
    error, error_of_mean = (
        float(np.sqrt(np.mean((guess - truth)[np.triu(lost, 1)] ** 2)))
        for guess in (matrices[0], np.mean(others, axis=0))
    )
    return Filled(int(hidden.sum()), error, error_of_mean)


def _cut_off(lab: Corpus, out: Location) -> tuple[str, list[str]]:
    """Copy the lab, with noise in place of three regions of one patient. Returns the patient and the regions."""
    table, (atlas,) = lab.scans, lab.atlases.values()
    series = [np.array(lab.series(scan)) for scan in table["scan"]]
    at = int(((table["diagnosis"] == "patient") & (table["dead_regions"] == 0)).argmax())
    series[at][:, _LESION] = np.random.default_rng(0).normal(size=(len(series[at]), len(_LESION)))
    out.remove()
    about = table[["subject", "diagnosis", "age", "sex", "motion"]]
    ingest(series, out, about, atlas.name, subjects=list(table["subject"]), cohort="synthetic")
    return table["subject"].iloc[at], [best_names(atlas.labels, atlas)[region] for region in _LESION]


def _synth(out: Location, atlases: list[str], scans: int, sites: int, seed: int) -> Corpus:
    names = "".join(f" --atlas {name}" for name in atlases)
    _show(f"synth --scans {scans}{names} --sites {sites} --seed {seed} --out {{}} --overwrite", out)
    return synth(out, scans, sites=sites, seed=seed, atlases=atlases, overwrite=True)


def _predict(model: Location, people: Corpus, out: Location) -> pd.DataFrame:
    _show("predict {} --data {} --out {} --overwrite", model, people.location, out)
    return predict(model.uri, people, out, overwrite=True).merge(people.scans[["scan", "diagnosis"]])


def _show(command: str, *words: object) -> None:
    quoted = (f'"{word}"' if _HEALTHY in str(word) else shlex.quote(str(word)) for word in words)
    logger.info("$ parcelle %s", command.format(*quoted))
