"""All that a report says, as numbers and tables."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from itertools import combinations
from typing import Any, Literal

import numpy as np
import pandas as pd

from parcelle.core.parallel import threaded_map
from parcelle.evaluation.anatomy import Anatomy
from parcelle.evaluation.brain_age import BrainAge
from parcelle.evaluation.candidates import Candidate
from parcelle.evaluation.chance import AgainstChance
from parcelle.evaluation.confounds import AgainstConfounds, against_confounds
from parcelle.evaluation.demographics import Participants, label_unit, predicts_age
from parcelle.evaluation.diagnostics import Diagnostics
from parcelle.evaluation.methods import BASELINES, ByMethod, Method, Role, Which, table_title
from parcelle.evaluation.patterns import Pattern, find_patterns
from parcelle.evaluation.scoreboard import LEVEL, Comparison, Scoreboard
from parcelle.evaluation.sites import SiteLink, decodable_sites, site_accuracy, site_link
from parcelle.heads.feature_sets import FeatureSet, tangent_features
from parcelle.heads.head import Head
from parcelle.people.fingerprints import reference_of
from parcelle.study.disclosure import LEAST_PEOPLE, shown_sizes
from parcelle.study.folds import references
from parcelle.study.publication import public_recipe
from parcelle.study.study import Study
from parcelle.study.target import Prediction

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Answers:
    """Whether the model beats each rival. One that does not beat chance gets no other "yes"."""

    chance: Literal["yes", "not shown", "untested"]
    confounds: Literal["yes", "not shown", "untested"]
    linear: Literal["yes", "no", "not shown", "untested", "same"]
    """It is "same" if the model is the linear model, with nothing added."""


@dataclass(frozen=True)
class Results:
    study: Study
    candidates: ByMethod[Candidate]
    """The user's models, of which the verdict is on the first. Empty if the model is tangent ridge alone."""
    board: Scoreboard
    against_chance: AgainstChance
    threshold: float | None
    patterns: Sequence[Pattern] = ()
    site_accuracy: Mapping[str, float] = field(default_factory=dict)
    curve: Mapping[int, Scoreboard] = field(default_factory=dict)
    shares: Sequence[float] = ()
    """The network's share in the first model's score, in each fold."""
    saved_share: float = 1.0
    """The same in the model that is stored."""
    carried_by_network: bool = False
    """Whether its tangent ridge, too, reads the network's embeddings, through heads from other cohorts."""
    statuses: Mapping[str, int] = field(default_factory=dict)
    """How many scans of an outside cohort have each status."""
    head: Head | None = None
    """The frozen head that was scored on an outside cohort."""
    has_network: bool = True
    """False if the model is tangent ridge alone."""

    def explained(
        self,
        embeddings: Mapping[str, FeatureSet],
        names: Mapping[str, Sequence[str]],
        fitted: Sequence[Prediction] = (),
        spaces: Mapping[str, FeatureSet] | None = None,
    ) -> "Results":
        """With the patterns behind the first model's scores, and what its `embeddings` tell of the site.

        `spaces` are the tangent features of the whole cohort, if they are at hand.
        """
        scans, patterns, tangent = self.study.scans, [], {}
        for name, atlas in scans.atlases.items():
            # The reference only describes predictions here, and makes none.
            own = scans.on(name)
            space = spaces[name] if spaces else tangent_features(own, atlas, reference_of(own, atlas))
            patterns += find_patterns(self.board, fitted, name, space, names[name])
            tangent[name] = space.slim()
            if not atlas.trusted_geometry:
                _log.info(
                    "No brain can be drawn for %s. For that, give its geometry to ingest, with --geometry.",
                    name,
                )
        features = {"model": embeddings, "tangent": tangent} if decodable_sites(self.study) else {}
        features = {key: each for key, each in features.items() if each}
        accuracy = list(threaded_map(partial(site_accuracy, self.study), features.values()))
        return replace(self, patterns=patterns, site_accuracy=dict(zip(features, accuracy, strict=True)))

    @property
    def outside(self) -> bool:
        """Whether a frozen model was scored, with no training."""
        return not len(self.board.folds[0].train)

    @property
    def synthetic(self) -> bool:
        return self.study.scans.synthetic or any(each.model.synthetic for each in self.candidates.values())

    @property
    def titles(self) -> ByMethod[str]:
        """The name of each method on the board, in the order in which they are shown."""
        return ByMethod({method: method.name for method in self.board.methods})

    @property
    def shown(self) -> list[Method]:
        """The methods for a table or a figure. If the model is tangent ridge alone, it stands there once."""
        return [each for each in self.board.methods if self.has_network or each.role != "tangent"]

    @property
    def main_methods(self) -> list[Method]:
        """Those that a reader came for: the models, the linear model, the confounds and the user's own."""
        roles = ("model", "own", "embeddings", self.rival, self.plain, "confounds")
        return [each for each in self.shown if each.role in roles]

    @property
    def unit(self) -> str:
        """The unit of a measured label. It is empty if that is unknown."""
        return label_unit(self.study)

    @property
    def carried_heads(self) -> list[Head]:
        """The heads from other people's labels that the first model's fit could start from."""
        if self.rival != "tangent_prior":
            return []
        model, atlases = self.candidates["model"].model, self.study.scans.atlases
        backbone = model.backbone.covering(atlases)
        return [head for head in model.heads.values() if any(head.on(atlas, backbone) for atlas in atlases)]

    @property
    def rival(self) -> Role:
        """The linear model that has seen the same labels as the first model."""
        return "tangent_prior" if "tangent_prior" in self.board.predictions else self.plain

    @property
    def plain(self) -> Role:
        """Tangent ridge on the local labels or, for a frozen head that has none, chance."""
        return "tangent" if "tangent" in self.board.predictions else "chance"

    @property
    def gains(self) -> dict[str, Comparison]:
        """The steps from tangent ridge to the network, which add up to their difference."""
        if "untrained" not in self.titles or self.study.recipe.mode != "probe":
            return {}
        local: Which = "local" if "local" in self.titles else self.network()
        steps: dict[str, tuple[Which, Which]] = {
            "features": ("untrained", "tangent"),
            "pretraining": (local, "untrained"),
        }
        steps |= {"other_cohorts_labels": (self.network(), local)} if local == "local" else {}
        return {cause: self.board.compare(*pair) for cause, pair in steps.items()}

    @cached_property
    def site_link(self) -> SiteLink | None:
        return site_link(self.study, self.board)

    def network(self) -> Role:
        """The role in which the models' networks are scored by themselves."""
        return "network" if "network" in self.board.predictions else "model"

    def in_role(self, role: Role) -> list[Method]:
        return [method for method in self.board.methods if method.role == role]

    @property
    def verdict(self) -> Comparison:
        return self.board.compare("model", self.rival)

    @cached_property
    def against_confounds(self) -> AgainstConfounds | None:
        if "confounds" not in self.titles:
            return None
        return against_confounds(self.study, self.board, self.against_chance.beats)

    @property
    def added_to_confounds(self) -> Comparison | None:
        return self.against_confounds.added if self.against_confounds else None

    @cached_property
    def answers(self) -> Answers:
        chance, added = self.against_chance, self.added_to_confounds

        def shown(gain: Comparison) -> Literal["yes", "not shown"]:
            return "yes" if gain.outcome == "better" and chance.beats else "not shown"

        confounds: Literal["yes", "not shown", "untested"]
        confounds = shown(added) if added and added.outcome != "unknown" else "untested"
        linear: Literal["yes", "no", "not shown", "untested", "same"]
        if self.rival == "chance":
            linear = "untested"
        elif self.board.same("model", self.rival):
            linear = "same"
        elif self.verdict.outcome == "worse":
            linear = "no"
        else:  # A model that adds nothing to the confounds may only read them better than the linear one does.
            linear = "not shown" if confounds == "not shown" else shown(self.verdict)
        return Answers(
            "untested" if np.isnan(chance.value + chance.p) else "yes" if chance.beats else "not shown",
            confounds,
            linear,
        )

    @property
    def diagnostics(self) -> Diagnostics:
        return Diagnostics(self.board)

    @cached_property
    def participants(self) -> Participants:
        return Participants.of(self.study)

    @property
    def anatomy(self) -> list[Anatomy]:
        """The `patterns`, placed in the brain."""
        atlases = self.study.scans.atlases
        return [Anatomy(each, atlases[each.atlas].trusted_geometry) for each in self.patterns]

    @property
    def predicts_age(self) -> bool:
        return predicts_age(self.study)

    @cached_property
    def brain_age(self) -> BrainAge | None:
        """None unless the model predicts ages, and does so better than chance."""
        if self.predicts_age and self.against_chance.beats and not self.board.ranks_only:
            return BrainAge.of(self.study, self.board, self.ids)
        return None

    @property
    def decodable_sites(self) -> int:
        """The number of sites that `site_accuracy` tells apart."""
        return len(decodable_sites(self.study))

    @property
    def unscored_folds(self) -> list[str]:
        """The folds that have no score, since their test people are of one class."""
        scores = zip(self._fold_names, self.board.by_fold("model"), strict=True)
        return [str(name) for name, score in scores if np.isnan(score)]

    @cached_property
    def _fold_names(self) -> list[str | int]:
        """A fold that is named after a few people's family or site has its number instead."""
        folds, people = self.board.folds, self.study.units["person"]
        if self.study.recipe.folds.random:
            return [fold.name for fold in folds]
        return [
            fold.name if people.iloc[fold.test].nunique() >= LEAST_PEOPLE else f"fold {at}"
            for at, fold in enumerate(folds, 1)
        ]

    @property
    def folds_share_reference(self) -> bool:
        """Whether a fold's tangent space lies at the mean of only some of its training scans."""
        folds = self.board.folds
        return any(len(units) < len(folds[at].train) for at, units in references(self.study, folds).items())

    @property
    def adapted_atlases(self) -> list[str]:
        """The atlases that are new to the pretrained model, and for which each fold fitted layers."""
        if not self.has_network:
            return []
        atlases = self.study.scans.atlases
        known = self.candidates["model"].model.backbone.covering(atlases).atlases
        return [name for name in atlases if name not in known and self.study.recipe.mode != "scratch"]

    @property
    def scores(self) -> pd.DataFrame:
        """A column for each metric, and a row for each method.

        Our own rows have their keys in metrics.json: `model`, `tangent`, `pearson`, `confounds` and so on. Further
        models, tables of embeddings and the user's estimators have their names.
        """
        rows = {}
        for method in self.board.methods:
            by_role = method.role not in ("own", "embeddings") and method == self.titles.method(method.role)
            values = {metric: each.value for metric, each in self.board.estimates(method).items()}
            rows[method.role if by_role else method.name] = values
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("method")

    def intervals(self) -> pd.DataFrame:
        """A row for each method and metric, with the `value` and the `low` and `high` ends of its 95% interval."""
        return pd.DataFrame(
            {"method": title, "metric": metric, **asdict(estimate)}
            for key, title in self.titles.items()
            for metric, estimate in self.board.estimates(key).items()
        )

    def comparisons(self) -> pd.DataFrame:
        """Paired differences, with 95% intervals: the model against each other method, and those against ridge."""
        own, tables = self.network(), self.in_role("embeddings")
        pairs: list[tuple[Which, Which]] = [
            ("model", role) for role in BASELINES if role not in ("local", "untrained")
        ]
        pairs += [("model", method) for method in self.in_role("own")]
        pairs.append((own, self.rival))
        # The untrained encoder has no heads, so their gain must not be counted as that of pretraining.
        local: Role = "local" if "local" in self.titles else own
        if local == "local" or self.rival == "tangent":
            pairs.append((local, "untrained"))
        pairs += [(local, table) for table in tables]
        pairs += [(method, "tangent") for method in [*self.in_role("model")[1:], *tables]]
        pairs += [(method, "tangent") for method in self.in_role("own") if self.has_network]
        return self._compared(
            [pair for pair in dict.fromkeys(pairs) if all(each in self.titles for each in pair)]
        )

    def model_pairs(self) -> pd.DataFrame:
        """Every pair of networks. Outcomes go by Holm's adjustment, since some of many pairs differ by chance."""
        pairs = self._compared(list(combinations(self.in_role(self.network()), 2)))
        if len(pairs):
            from statsmodels.stats.multitest import multipletests

            pairs["p_holm"] = multipletests(pairs["p"], method="holm")[1]
            pairs.loc[pairs["p_holm"] >= 1 - LEVEL, "outcome"] = "not distinguishable"
        return pairs

    def subgroups(self, column: str) -> pd.DataFrame:
        """The model and tangent ridge at each `site` or for each `sex`. Groups under five get no score, and no size."""
        units, rows = self.study.units, []
        sizes = shown_sizes(units["person"], units[column])
        for name, members in units.groupby(column):
            keep, people = (units[column] == name).to_numpy(), members["person"].nunique()
            roles: tuple[Role, Role] = ("model", self.plain)
            for key in roles:
                score = asdict(self.board.estimate_among(keep, key))
                score = score if people >= LEAST_PEOPLE else dict.fromkeys(score, np.nan)
                rows.append({column: name, "people": sizes[name], "method": self.titles[key], **score})
        return pd.DataFrame(rows)

    def learning_curve(self) -> pd.DataFrame:
        return pd.DataFrame(
            {"labelled_people": count, "method": title, **asdict(board.estimate(key))}
            for count, board in self.curve.items()
            for key, title in self.titles.items()
            if key in board.predictions
        )

    def by_fold(self) -> pd.DataFrame:
        folds, units = self.board.folds, self.study.units
        tested: list[Any] = [len(fold.test) for fold in folds]
        if self.study.recipe.folds.protocol == "site" and not self.outside:
            hidden = shown_sizes(units["person"], units["site"]).isna()
            tested = [pd.NA if hidden.get(fold.name, True) else len(fold.test) for fold in folds]
        return pd.DataFrame(
            {"repeat": fold.repeat, "fold": name, "tested": count, "method": title, self.board.metric: score}
            for key, title in self.titles.items()
            for fold, name, count, score in zip(
                folds, self._fold_names, tested, self.board.by_fold(key), strict=True
            )
        )

    @property
    def ids(self) -> pd.DataFrame:
        """What names each unit in a table."""
        return self.study.units.filter(["subject", "cohort", "visit", "acquisition"])

    def predictions(self, key: Which) -> pd.DataFrame:
        """One method's prediction for each test unit of each fold."""
        target, folds, said = (
            self.study.target,
            self.board.folds,
            self.board.joined(key),
        )
        calls = said.columns(target)
        if self.board.ranks_only:
            calls = dict.fromkeys(calls)
        elif self.titles.method(key).scores == "ranks":
            calls |= dict.fromkeys(name for name in calls if name.startswith("probability"))
        test, sizes = np.concatenate([fold.test for fold in folds]), [len(fold.test) for fold in folds]
        places = pd.DataFrame([(fold.repeat, fold.name) for fold in folds], columns=["repeat", "fold"])
        labels = {"label": target.named(self.study.labels[test])}
        labels |= {"is_positive": self.study.labels[test] == 1} if target.binary else {}
        parts = (
            self.ids.iloc[test],
            places.loc[places.index.repeat(sizes)],
            pd.DataFrame(labels | calls | said.ranking(target)),
        )
        table = pd.concat([part.reset_index(drop=True) for part in parts], axis=1)
        return table.assign(synthetic=True) if self.synthetic else table

    def metrics(self) -> dict[str, Any]:
        """What metrics.json holds."""
        study, added, titles = self.study, self.added_to_confounds, self.titles
        accuracy = dict(self.site_accuracy)
        shares = {"share": self.saved_share, "share_by_fold": list(self.shares)}
        return finite(
            {
                "model": self._scored("model"),
                "baselines": {key: self._scored(key) for key in BASELINES if key in titles},
                "against_chance": asdict(self.against_chance),
                "verdict": asdict(self.verdict) | {"against": self.rival},
                "network": self._scored(self.network()) | shares if self.has_network else None,
                "methods": {method.name: self._scored(method) for method in self.in_role("own")},
                "embeddings": {
                    name: self._scored(Method(table_title(name), "embeddings"))
                    for name in study.recipe.embeddings
                },
                "models": {each.name: self._scored(key) for key, each in self.candidates.items()},
                "comparisons": self.comparisons().to_dict("records"),
                "model_pairs": self.model_pairs().to_dict("records"),
                "gains": {cause: asdict(each) for cause, each in self.gains.items()},
                "site_link": self.site_link and asdict(self.site_link),
                "statuses": dict(self.statuses),
                "added_to_confounds": added and asdict(added),
                "confounds": list(study.confounds),
                "site_accuracy": accuracy | {"chance": 1 / self.decodable_sites} if accuracy else None,
                "learning_curve": self.learning_curve().to_dict("records"),
                "pretraining_overlap": {each.name: self._overlap(each) for each in self.candidates.values()},
                "label": study.target.name,
                "classes": study.target.classes,
                "threshold": self.threshold,
                "people": study.people,
                "scans": len(study.scans),
                "scans_left_out": len(study.left_out),
                "atlases": list(study.scans.atlases),
                "folds": len(self.board.folds),
                "synthetic": self.synthetic,
                "restored": self.study.scans.restored,
                "warnings": study.notes,
                "recipe": public_recipe(study),
            }
        )

    def _overlap(self, candidate: Candidate) -> dict[str, Any]:
        """A count by ID alone is only a lower bound, and `people` is then unknown."""
        found = candidate.overlap
        exact = found.by_fingerprint or found.people == self.study.people or not candidate.model.atlases
        counts = {key: value for key, value in asdict(found).items() if key != "subjects_in_heads"}
        return counts | {"people": found.people if exact else None, "at_least": found.people or 0}

    def _scored(self, key: Which) -> dict[str, Any]:
        estimates = self.board.estimates(key)
        intervals = {metric: [each.low, each.high] for metric, each in estimates.items()}
        return {metric: each.value for metric, each in estimates.items()} | {"intervals": intervals}

    def _compared(self, pairs: Sequence[tuple[Which, Which]]) -> pd.DataFrame:
        return pd.DataFrame(
            {"method": self.titles[first], "against": self.titles[second]}
            | asdict(self.board.compare(first, second))
            for first, second in pairs
        )


def finite(value: Any) -> Any:
    """JSON has no NaN, so a score that does not exist is null."""
    if isinstance(value, dict):
        return {key: finite(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [finite(each) for each in value]
    return None if isinstance(value, float) and not np.isfinite(value) else value
