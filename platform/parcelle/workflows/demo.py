"""`parcelle demo`: the whole path, on synthetic cohorts."""

import logging
import shlex
from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd

from parcelle.core.storage import Location
from parcelle.corpus.store import Corpus, Place
from parcelle.evaluation.results import Results
from parcelle.training.loop import Report
from parcelle.workflows.calibrate import calibrate
from parcelle.workflows.embed import embed
from parcelle.workflows.finetune import finetune
from parcelle.workflows.predict import predict
from parcelle.workflows.pretrain import pretrain
from parcelle.workflows.synth import synth

_CONTROLS = "diagnosis == 'control' and subject <= 'synthetic-00040'"

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Demo:
    results: Results
    """Of fine-tuning in the small lab."""
    ranked: pd.DataFrame
    """`predict`'s table for the new site, with each person's true `diagnosis`."""
    diagnosed: pd.DataFrame
    """The same, after calibration."""


def demo(out: Place = "parcelle-demo", on_report: Callable[[Report], None] = lambda report: None) -> Demo:
    """Pretrain on two atlases, fine-tune in a small lab, and diagnose at a new site on a third atlas.

    Args:
        out: The folder for everything that it writes. An earlier demo there is replaced.
        on_report: Called with the progress of pretraining every few steps.

    Returns:
        The `results` of fine-tuning, and the new site's tables before (`ranked`) and after calibration (`diagnosed`).
    """
    folder = Location.of(out)
    if not (marker := folder / ".parcelle-demo").exists():
        folder.require_empty()
        marker.write(b"")
    corpus, lab, site = folder / "corpus", folder / "small-lab", folder / "new-site"
    embeddings, results, calibrated = folder / "embeddings.parquet", folder / "results", folder / "calibrated"

    logger.info("1. Pretrain on a large cohort on two atlases, and fit a head to its diagnoses.")
    _synth(corpus, ["aal", "schaefer100x7"], scans=240, sites=4, seed=0)
    _show("pretrain default --data {} --name demo {}", corpus, "targets=[synthetic]")
    model = pretrain("default", corpus, "demo", ["targets=[synthetic]"], on_report).uri
    _show("embed {} --data {} --out {}", model, corpus, embeddings)
    embed(model, corpus, embeddings)

    logger.info("\n2. Fine-tune in a small lab, starting from that head.")
    _synth(lab, ["aal"], scans=60, sites=1, seed=1)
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
    return Demo(tested, ranked, _predict(calibrated, people, folder / "diagnoses.csv"))


def _synth(out: Location, atlases: list[str], scans: int, sites: int, seed: int) -> Corpus:
    names = "".join(f" --atlas {name}" for name in atlases)
    _show(f"synth --scans {scans}{names} --sites {sites} --seed {seed} --out {{}} --overwrite", out)
    return synth(out, scans, sites=sites, seed=seed, atlases=atlases, overwrite=True)


def _predict(model: Location, people: Corpus, out: Location) -> pd.DataFrame:
    _show("predict {} --data {} --out {} --overwrite", model, people.location, out)
    return predict(model.uri, people, out, overwrite=True).merge(people.scans[["scan", "diagnosis"]])


def _show(command: str, *words: object) -> None:
    quoted = (f'"{word}"' if word == _CONTROLS else shlex.quote(str(word)) for word in words)
    logger.info("$ parcelle %s", command.format(*quoted))
