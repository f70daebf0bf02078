"""The works that a report may cite, by the author and year under which it cites them."""

import re

from parcelle.atlases.atlas import Atlas
from parcelle.atlases.catalogue import CREDITS

_REFERENCES = (
    "Abraham A, et al. (2014). Machine learning for neuroimaging with scikit-learn. Frontiers in "
    "Neuroinformatics 8, 14.",
    "Abulikemu S, et al. (2025). Geometry-guided generative representation for functional brain graphs. "
    "arXiv:2511.04539.",
    "Badea L, et al. (2017). Exploring the reproducibility of functional connectivity alterations in Parkinson's "
    "disease. PLoS ONE 12, e0188196.",
    "Beheshti I, et al. (2019). Bias-adjustment in neuroimaging-based brain age frameworks: a robust scheme. "
    "NeuroImage: Clinical 24, 102063.",
    "Craddock RC, et al. (2012). A whole brain fMRI atlas generated via spatially constrained spectral "
    "clustering. Human Brain Mapping 33, 1914–1928.",
    "Dadi K, et al. (2019). Benchmarking functional connectome-based predictive models for resting-state fMRI. "
    "NeuroImage 192, 115–134.",
    "Desikan RS, et al. (2006). An automated labeling system for subdividing the human cerebral cortex on MRI "
    "scans into gyral based regions of interest. NeuroImage 31, 968–980.",
    "Destrieux C, et al. (2010). Automatic parcellation of human cortical gyri and sulci using standard anatomical "
    "nomenclature. NeuroImage 53, 1–15.",
    "Di Martino A, et al. (2014). The autism brain imaging data exchange: towards a large-scale evaluation of the "
    "intrinsic brain architecture in autism. Molecular Psychiatry 19, 659–667.",
    "Dosenbach NUF, et al. (2010). Prediction of individual brain maturity using fMRI. Science 329, 1358–1361.",
    "Eickhoff SB, et al. (2005). A new SPM toolbox for combining probabilistic cytoarchitectonic maps and "
    "functional imaging data. NeuroImage 25, 1325–1335.",
    "Fan L, et al. (2016). The Human Brainnetome Atlas: a new brain atlas based on connectional architecture. "
    "Cerebral Cortex 26, 3508–3526.",
    "Glasser MF, et al. (2016). A multi-modal parcellation of human cerebral cortex. Nature 536, 171–178.",
    "Gordon EM, et al. (2016). Generation and evaluation of a cortical area parcellation from resting-state "
    "correlations. Cerebral Cortex 26, 288–303.",
    "Haufe S, et al. (2014). On the interpretation of weight vectors of linear models in multivariate "
    "neuroimaging. NeuroImage 87, 96–110.",
    "Lancaster JL, et al. (2000). Automated Talairach atlas labels for functional brain mapping. Human Brain "
    "Mapping 10, 120–131.",
    "Nadeau C, Bengio Y (2003). Inference for the generalization error. Machine Learning 52, 239–281.",
    "Nichols TE, Holmes AP (2002). Nonparametric permutation tests for functional neuroimaging: a primer with "
    "examples. Human Brain Mapping 15, 1–25.",
    "Power JD, et al. (2011). Functional network organization of the human brain. Neuron 72, 665–678.",
    "Rubin DB (1981). The Bayesian bootstrap. The Annals of Statistics 9, 130–134.",
    "Schaefer A, et al. (2018). Local-global parcellation of the human cerebral cortex from intrinsic "
    "functional connectivity MRI. Cerebral Cortex 28, 3095–3114.",
    "Schirmer MD, et al. (2021). Neuropsychiatric disease classification using functional connectomics: results of "
    "the connectomics in neuroimaging transfer learning challenge. Medical Image Analysis 70, 101972.",
    "Shen X, et al. (2013). Groupwise whole-brain parcellation from resting-state fMRI data for network node "
    "identification. NeuroImage 82, 403–415.",
    "Tzourio-Mazoyer N, et al. (2002). Automated anatomical labeling of activations in SPM using a macroscopic "
    "anatomical parcellation of the MNI MRI single-subject brain. NeuroImage 15, 273–289.",
    "Urchs S, et al. (2019). MIST: a multi-resolution parcellation of functional brain networks. MNI Open "
    "Research 1, 3.",
    "Wei X, et al. (2026). Diffusion-guided pretraining for brain graph foundation models. arXiv:2602.09437.",
    "Yeo BTT, et al. (2011). The organization of the human cerebral cortex estimated by intrinsic functional "
    "connectivity. Journal of Neurophysiology 106, 1125–1165.",
)
_COHORTS = {
    "abide": "Di Martino et al., 2014",
    "cni": "Schirmer et al., 2021",
    "neurocon": "Badea et al., 2017",
}


def cited_in(text: str) -> list[str]:
    """The references for every "Author, 2014" or "Author et al. 2014" in `text`."""
    cited = set(re.findall(r"([A-Z][\w-]+)(?: et al\.| and \w+)?,? (\d{4})\b", text))
    return [each for each in _REFERENCES if _author_and_year(each) in cited]


def _author_and_year(reference: str) -> tuple[str, str]:
    """The last word of the first author's surname, and the year."""
    authors, _, rest = reference.partition(" (")
    return authors.split(",")[0].split()[-2], rest[:4]


def cohort_credit(name: str) -> str | None:
    """Whom to cite for a public cohort, going by its name."""
    return _COHORTS.get(name.casefold())


def atlas_credit(atlas: Atlas) -> str | None:
    """Whom to cite for a built-in atlas."""
    # A geometry that was cut down to the scans' regions is no longer `built_in`, but its source says whose it is.
    source = atlas.trusted_geometry.source if atlas.trusted_geometry else ""
    return next((each for name, each in CREDITS.items() if f"built-in {name} " in f"{source} "), None)
