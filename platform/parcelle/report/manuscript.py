"""The methods of a diagnostic report, worded for a manuscript. What only the user knows is asked for in [brackets]."""

import platform
from importlib.metadata import version

import pandas as pd

from parcelle import __version__
from parcelle.atlases.atlas import Atlas
from parcelle.atlases.catalogue import CREDITS
from parcelle.core.wording import counted, examples
from parcelle.evaluation.brain_age import PARTS
from parcelle.evaluation.demographics import flow
from parcelle.evaluation.metrics import METRICS
from parcelle.evaluation.results import Results
from parcelle.report.brain_age_section import has_gaps
from parcelle.report.diagnosis_text import analysis
from parcelle.study.study import Study

_SOFTWARE = {"PyTorch": "torch", "scikit-learn": "scikit-learn", "SciPy": "scipy", "NumPy": "numpy"}


def methods(results: Results) -> list[str]:
    """Paragraphs on the data, on the model and its test, and on the further analyses and the software."""
    study = results.study
    atlases = " and ".join(map(_atlas, study.scans.atlases.values()))
    data = [
        "These results rest on synthetic data." * results.synthetic,
        _people(study),
        _scans(study),
        _denoising(study.scans.scans),
        f"Functional connectomes were correlations between the regions of {atlases}.",
    ]
    rest = [_chance(results), _confounds(results), _patterns(results), _brain_age(results), _software()]
    return [" ".join(filter(None, sentences)) for sentences in (data, [analysis(results)], rest)]


def _people(study: Study) -> str:
    counts, sites = study.units.groupby("label")["person"].nunique(), study.units["site"].nunique()
    classes = ", ".join(f"{counts.get(at, 0):,} {name}" for at, name in enumerate(study.target.classes))
    cohorts = study.units["cohort"].unique()
    text = (
        f"We predicted {study.target.name} in {study.people:,} people{f' ({classes})' if classes else ''} from "
        f"the cohort{'s' * (len(cohorts) > 1)} {examples(cohorts, 10)}"
        f"{f', scanned at {sites:,} sites' * (sites > 1)}."
    )
    if lost := int(flow(study)["people_left_out"].sum()):
        text += (
            f" We left out {counted(lost, 'other person', 'other people')} [give the reasons, from the flow]."
        )
    return text


def _scans(study: Study) -> str:
    scans = study.scans.scans.drop_duplicates(["person", "acquisition"])
    facts = [
        f"{name} {_span(known)}{unit}"
        for name, column, unit in (("length", "volumes", " volumes"), ("repetition time", "tr", " s"))
        if len(known := scans[column][scans[column] > 0])
    ]
    return f"There were {len(scans):,} recordings" + (f" ({'; '.join(facts)})." if facts else ".")


def _span(values: pd.Series) -> str:
    return " to ".join(dict.fromkeys(f"{value:g}" for value in (values.min(), values.max())))


def _denoising(scans: pd.DataFrame) -> str:
    """Ingest records `denoise` for the images that it cuts itself, and `pipeline` where a folder names one."""
    pipelines, strategies = (scans.reindex(columns=[name])[name] for name in ("pipeline", "denoise"))
    sentences = []
    if pipelines.notna().any():
        sentences.append(f"Scans were preprocessed with {examples(pipelines.dropna().unique(), 10)}.")
    if strategies.notna().any():
        sentences.append(
            f"Confounds were regressed out of {'some' if strategies.isna().any() else 'the'} regional mean series "
            f"with nilearn's strategy {examples(strategies.dropna().unique(), 10)}."
        )
    if strategies.isna().any():
        which = "The other scans" if strategies.notna().any() else "The scans"
        sentences.append(f"{which} came parcellated, and were not denoised again [describe their denoising].")
    return " ".join(sentences)


def _atlas(atlas: Atlas) -> str:
    # A geometry that was cut down to the scans' regions is no longer `built_in`, but its source says whose it is.
    source = atlas.trusted_geometry.source if atlas.trusted_geometry else ""
    credit = next((each for name, each in CREDITS.items() if f"built-in {name} " in f"{source} "), None)
    return f"{atlas.name} ({atlas.regions} regions{f'; {credit})' if credit else ') [cite the atlas]'}"


def _chance(results: Results) -> str:
    found = results.against_chance
    return (
        f"The model was taken to beat chance if the interval of its {METRICS[found.metric].title} lay above "
        f"{found.chance:.3g}."
    )


def _confounds(results: Results) -> str:
    if results.added_to_confounds is None:
        return ""
    return (
        f"A model of the confounds ({', '.join(results.study.confounds)}) was tested on the same folds, with and "
        "without the connectome model's score."
    )


def _patterns(results: Results) -> str:
    if not results.against_chance.beats:
        return ""
    among = "" if results.outside else " among each fold's training people, averaged over folds"
    placed = any(atlas.trusted_geometry for atlas in results.study.scans.atlases.values())
    return (
        "Patterns (Haufe et al., 2014) were each tangent-space connection's correlation with the model's "
        f"score{among}."
    ) + (
        " Each region was assigned to the cortical network (Yeo et al., 2011), subcortex or cerebellum that held "
        "most of it."
    ) * placed


def _brain_age(results: Results) -> str:
    others = f"the other {PARTS - 1} of {PARTS} parts of the cohort" if results.outside else "the other folds"
    return (
        "The brain-age gap was predicted minus true age. Its linear dependence on age was removed (Beheshti et al., "
        f"2019), with a line fitted to the test predictions of {others}."
    ) * has_gaps(results)


def _software() -> str:
    libraries = ", ".join(f"{name} {version(package)}" for name, package in _SOFTWARE.items())
    return (
        f"We used parcelle {__version__}, with Python {platform.python_version()}, {libraries} and nilearn "
        f"{version('nilearn')} (Abraham et al., 2014)."
    )
