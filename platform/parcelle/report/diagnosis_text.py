"""The sentences of a diagnostic report."""

import numpy as np

from parcelle.evaluation.metrics import METRICS
from parcelle.evaluation.results import Candidate, Results
from parcelle.evaluation.scoreboard import DRAWS, POWER, Comparison
from parcelle.evaluation.sites import decodable_sites
from parcelle.heads.ridge import INNER_FOLDS, MOST_EXACT, PENALTIES
from parcelle.study.folds import LEAST_FOR_REFERENCE, references

RELATION = {
    "better": "better than",
    "worse": "worse than",
    "not distinguishable": "not distinguishable from",
}
_CAUSES = {
    "features": "the features",
    "pretraining": "pretraining",
    "other_cohorts_labels": "other cohorts' labels",
}
_UNITS = {"person": "people", "visit": "visits", "scan": "recordings"}


def number(value: float, sign: str = "") -> str:
    return f"{value:{sign}.3f}".replace("-", "−") if np.isfinite(value) else "–"


def interval(value: float, low: float, high: float, sign: str = "") -> str:
    return (
        f"{number(value, sign)} ({number(low, sign)} to {number(high, sign)})" if np.isfinite(value) else "–"
    )


def stacked(value: float, low: float, high: float) -> str:
    """An interval on two lines, for a table of many."""
    return interval(value, low, high).replace(" (", "\n(").replace(" to ", ",\N{NO-BREAK SPACE}")


def within_sites(results: Results) -> str:
    link = results.site_link
    if not link:
        return ""
    if np.isnan(link.within_sites):
        return "The label varies within no site, so there is no score within sites."
    return f"Within sites, the model's {'AUC' if results.study.target.classes else 'r'} is {number(link.within_sites)}."


def contribution(results: Results) -> str:
    """What the network adds to the linear model, what pretraining adds to the network, and what a prior adds."""
    board, shares, saved = results.board, results.shares, results.saved_share
    title, network = METRICS[board.metric].title, results.network()

    def score(key: str) -> str:
        return number(board.estimate(key).value)

    if network == "model":
        sentences = ["The model is its network alone."]
    elif results.carried_by_network:
        sentences = [
            f"Fitting the network to this cohort's labels contributes {saved:.0%} of the saved model's score."
        ]
    elif not saved and not any(shares):
        sentences = [
            "The network contributes nothing: adding it never improved held-out predictions, "
            "so the model is tangent ridge."
        ]
    else:
        stored = (
            f"{saved:.0%} of the saved model's score"
            if saved
            else "nothing to the saved model, which is tangent ridge"
        )
        sentences = [f"The network contributes {stored}."]
        if shares:
            unused = f"{list(shares).count(0)} of {len(shares)}"
            sentences.append(
                f"In the folds its share averaged {np.mean(shares):.0%}, and was zero in {unused}."
            )
    if network != "model":
        sentences.append(f"Alone, the network has {title} {score(network)}.")
    if results.rival == "tangent_prior":
        credit = (
            ", which reach this cohort through the network"
            if results.carried_by_network
            else ", not the network"
        )
        sentences.insert(
            0,
            f"The model starts from heads that were fitted on other people. Tangent ridge has {title} "
            f"{score('tangent')} without them, and {score(results.rival)} with them. That difference is due to "
            f"those people's labels{credit}.",
        )
    if gains := results.gains:
        parts = "; ".join(f"{_CAUSES[cause]} {difference(each)}" for cause, each in gains.items())
        sentences.append(f"The network's difference from tangent ridge comes from: {parts}.")
    return " ".join(sentences)


def subtitle(results: Results) -> str:
    study, target = results.study, results.study.target
    task = (
        " against ".join(target.classes[::-1]) if target.binary else ", ".join(target.classes) or target.name
    )
    mode = "frozen model" if results.outside else f"mode {study.recipe.mode}"
    return " · ".join(
        [task, f"{study.people:,} people", ", ".join(study.scans.atlases), _folds(results), mode]
    )


def warnings(results: Results) -> list[str]:
    board, notes = results.board, list(results.study.notes)
    scores = zip(board.folds, board.by_fold("model"), strict=True)
    if unscored := [str(fold.name) for fold, score in scores if np.isnan(score)]:
        notes.append(
            f"These folds have one class only, and no {METRICS[board.metric].title}: {', '.join(unscored)}."
        )
    return notes + overlap_warnings(list(results.candidates.values()))


def overlap_warnings(candidates: list[Candidate]) -> list[str]:
    notes = [
        f"Whether {each.name} has seen the labels of these people is unknown, since its record of people was "
        "removed. If it has, these scores are too good."
        for each in candidates
        if not each.overlap.labels_checked
    ]
    for each in candidates:
        notes += [
            f"The shared weights of {each.name} were trained on, or chosen by, the {label} of {count:,} of these "
            "people. If that is related to this label, these scores are too good."
            for label, count in each.overlap.other_labels_in_weights.items()
        ]
    return notes


def confounds(results: Results) -> str:
    board, added = results.board, results.added_to_confounds
    if results.outside:
        return "Nothing is fitted on an outside cohort, so there is no model of its confounds."
    if added is None:
        return f"No confound that varies was found, so none could be checked. {results.study.about_confounds}"
    conclusion = {
        "better": "The model adds to them.",
        "worse": "The model makes them worse.",
        "not distinguishable": "This cohort does not show that the model adds to them.",
    }
    alone, classes = board.estimate("confounds").value, results.study.target.classes
    below = bool(classes) and alone < 1 / len(classes)
    caution = " That is below chance, as in a matched cohort, and inflates any gain over it." * below
    return (
        f"Confounds alone ({', '.join(results.study.confounds)}) give {METRICS[board.metric].title} "
        f"{number(alone)}.{caution} Adding the model's score changes that by "
        f"{difference(added)}. {conclusion[added.outcome]} {results.study.about_confounds}"
    )


def site(results: Results) -> str:
    accuracy = results.site_accuracy
    if not accuracy:
        return "There are not two sites of five people or more, so the embedding was not tested for site."
    sites = len(decodable_sites(results.study))
    sampled = f", among {MOST_EXACT:,} of those scored" * (len(results.study.units) > MOST_EXACT)
    return (
        f"The embedding predicts the site with a balanced accuracy of {number(accuracy['model'])}, and tangent "
        f"features with {number(accuracy['tangent'])}{sampled}; chance among {sites} sites is {number(1 / sites)}. "
        "That matters where the label differs by site: see the scores within each site."
    )


def overlap(results: Results, candidate: Candidate) -> str:
    heads = [
        f"Its head {name} was fitted on {count:,} of them, and is not used."
        for name, count in candidate.overlap.other_labels_in_heads.items()
    ]
    return " ".join([_scans_met(results, candidate), *heads])


def _scans_met(results: Results, candidate: Candidate) -> str:
    found = candidate.overlap
    if not candidate.model.atlases:
        return "None: it was trained from scratch."
    if found.people is None:
        return "Unknown: the model has no record of whom it has seen."
    counted = (
        f"{found.people:,} of the {results.study.people:,} people had scans in pretraining, without labels"
    )
    if found.people == results.study.people:
        return f"{counted}."
    if found.by_fingerprint:
        return f"{counted}. Connectome fingerprints were checked as well as IDs."
    return f"{counted}, going by IDs and identical scans. Under other IDs: unknown."


def analysis(results: Results) -> str:
    """The model and how it was tested, for a manuscript's methods."""
    study, recipe, candidate = results.study, results.study.recipe, results.candidates["model"]
    sentences = [
        f"The model was {candidate.name} ({candidate.model.config.model.encoder} encoder). Scores were of "
        f"{_UNITS[recipe.unit]}, averaged over their scans and atlases.",
        *(_frozen(results) if results.outside else _trained(results)),
        "The baseline was ridge regression on tangent-space connectivity (shrinkage 0.5, at the mean of "
        f"{_reference(results)}; Dadi et al., 2019), fitted on the same labels."
        * (results.plain == "tangent"),
        f"{', '.join(study.confounds).capitalize()} were regressed out of the features, with coefficients from "
        "training people only." * (recipe.confounds.regress and len(study.confounds.columns) > 0),
        _intervals(results),
        f"The smallest detectable gain is for {POWER:.0%} power at a two-sided level of 5%.",
        f"Overlap with pretraining: {overlap(results, candidate)}",
    ]
    return " ".join(filter(None, sentences))


def _reference(results: Results) -> str:
    folds = results.board.folds
    if all(len(units) == len(folds[at].train) for at, units in references(results.study, folds).items()):
        return "the training scans"
    return (
        f"training scans: several folds shared the mean of {LEAST_FOR_REFERENCE} or more people who were "
        "tested in none of them"
    )


def difference(result: Comparison) -> str:
    low, high = number(result.low, "+"), number(result.high, "+")
    return f"{number(result.difference, '+')} (95% interval {low} to {high})"


def _folds(results: Results) -> str:
    folds, count = results.study.recipe.folds, len(results.board.folds)
    if results.outside:
        return "outside cohort"
    if folds.column:
        return f"{count} folds given by the column {folds.column}"
    if folds.protocol == "site":
        return f"{count} folds of one site each"
    return f"{folds.count} stratified folds" + f" repeated {folds.repeats} times" * (folds.repeats > 1)


def _frozen(results: Results) -> list[str]:
    threshold = results.threshold
    return [
        "The model, its preprocessing and its calibration were frozen, and nothing was fitted on this cohort.",
        f"The stored threshold on the probability was {number(threshold)}." if threshold else "",
    ]


def _trained(results: Results) -> list[str]:
    study, recipe = results.study, results.study.recipe
    backbone = results.candidates["model"].model.backbone.covering(study.scans.atlases)
    unseen = [
        name for name in study.scans.atlases if name not in backbone.atlases and recipe.mode != "scratch"
    ]
    rate = recipe.train.loop(backbone.config).learning_rate
    network = (
        f"with a linear head (AdamW, learning rate {rate:g}, at most {recipe.train.epochs} "
        f"epochs); {recipe.train.validation:.0%} of the training people were set aside to choose the epoch."
    ) + " The network was then trained again on all of them, up to that epoch." * recipe.train.refit
    in_folds = f" (in {INNER_FOLDS} inner folds, where there were more than {MOST_EXACT:,})" * (
        len(study.units) > MOST_EXACT
    )
    mode = {
        "probe": "The encoder was frozen, and ridge regression was fitted on its embeddings.",
        "full": f"The whole encoder was fine-tuned {network}",
        "scratch": f"The encoder was trained from random weights {network}",
    }
    return [
        f"We used {_folds(results)} (seed {recipe.seed}), with no person, duplicate or known relative in both "
        "training and test.",
        study.about_families * ("columns.family" in study.columns),
        f"Layers for {', '.join(unseen)}, which the model had not seen, were fitted in each fold on the training "
        "scans, without labels." * bool(unseen),
        mode[recipe.mode],
        "The model's score started at that of tangent ridge, and moved towards the best combination of both by "
        "1 − 1/t², where t tested the network's added value among held-out training people (not at all for "
        "t ≤ 1)." * recipe.linear_start,
        "The outputs of the model's heads, which were fitted on other people, were features of both the network's "
        "ridge and tangent ridge, with weights that were learned in each training fold."
        * (results.rival != "tangent"),
        f"Each ridge penalty was the mean squared norm of the centred features, unless a multiple from "
        f"{min(PENALTIES):g} to {max(PENALTIES):g} was better by a standard error when training people were left "
        f"out in turn{in_folds}. Scores were calibrated on held-out training people.",
        "A class was predicted where its probability most exceeded its share of the training labels."
        * bool(study.target.classes),
    ]


def _intervals(results: Results) -> str:
    bootstrap = f"a Bayesian bootstrap over people ({DRAWS} draws; Rubin, 1981)"
    if results.outside:
        return f"Intervals (95%) are from {bootstrap}, and are paired for differences."
    return (
        "Scores are means over folds. Intervals (95%), paired for differences, take the larger variance of the "
        f"corrected resampled t-test (Nadeau and Bengio, 2003) and twice that of {bootstrap}."
    )
