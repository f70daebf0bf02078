"""What `parcelle.load` returns. The commands, MLflow and scikit-learn all go through it."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from safetensors import SafetensorError

from parcelle.atlases.atlas import Atlas
from parcelle.bundle.contents import HEAD, NORM, ROSTERS, Contents, Part
from parcelle.bundle.files import read_bundle, write_bundle
from parcelle.core.errors import ParcelleError, suggest
from parcelle.core.parallel import one_blas_thread
from parcelle.core.storage import Location
from parcelle.core.wording import examples
from parcelle.corpus.selection import IDS, Selection, passing, select
from parcelle.corpus.store import Corpus, Place
from parcelle.heads.head import Head
from parcelle.heads.scoring import frozen_recipe, on_device, scorable, score
from parcelle.heads.sites import at_given_site, grouped_by_site
from parcelle.heads.status import OK, SCORED, UNFAMILIAR, counts_of, statuses
from parcelle.norms.deviations import Controls, Deviations, find_deviations
from parcelle.norms.norm import Norm
from parcelle.norms.norms import NORMS_LABEL, Norms
from parcelle.people.cohorts import tell_apart
from parcelle.people.training_record import Recognition, TrainingRecord, TrainingSet
from parcelle.readers.in_memory import select_arrays
from parcelle.study.recipe import PLAIN_RECIPE, Recipe, with_reading_keys
from parcelle.study.target import Prediction, Target

if TYPE_CHECKING:
    from parcelle.models.backbone import Backbone
    from parcelle.models.config import PretrainConfig
    from parcelle.transformer import Embedder

Scans = Sequence[np.ndarray] | np.ndarray | Corpus | Selection | str | os.PathLike[str]
"""A list of time × region series or of Pearson matrices, or a corpus."""

_log = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class Model:
    """An encoder and any heads, or a linear model's head alone. Get one from `parcelle.load`."""

    network: "Backbone | None"
    """The encoder with its preprocessing. A linear model has none, and so needs no torch."""
    heads: Mapping[str, Head] = field(default_factory=dict)
    """By the name of the recipe."""
    parts: Mapping[str, Part] = field(default_factory=dict)
    """An autoencoder's generators, and any norms."""
    record: TrainingRecord = field(default_factory=TrainingRecord)
    """Whose scans and labels it learned from."""
    facts: Mapping[str, Any] = field(default_factory=dict)
    """What `parcelle models show` prints."""

    def __repr__(self) -> str:
        heads = f", heads for {', '.join(self.heads)}" * bool(self.heads)
        kind = self.config.model.encoder if self.network else "linear"
        return f"<Model: {kind} on {', '.join(self.atlases)}{heads}>"

    @property
    def backbone(self) -> "Backbone":
        """The `network`, for work that cannot do without one."""
        if self.network is None:
            raise ParcelleError(
                f"{self.facts.get('name', 'The model')} is a linear model: it predicts, and has no encoder.",
                "Give a pretrained model. See `parcelle models list`.",
            )
        return self.network

    @property
    def config(self) -> "PretrainConfig":
        return self.backbone.config

    @property
    def atlases(self) -> dict[str, Atlas]:
        """The atlases that it has seen, by name."""
        if self.network:
            return self.network.atlases
        return {name: own.atlas for head in self.heads.values() for name, own in head.atlases.items()}

    @property
    def norms(self) -> Norms:
        own = {name.removeprefix(NORM): part for name, part in self.parts.items() if name.startswith(NORM)}
        return Norms({atlas: Norm.from_stored(part.settings, part.arrays) for atlas, part in own.items()})

    def with_norms(self, norms: Norms) -> "Model":
        added = {NORM + atlas: Part(*norm.stored()) for atlas, norm in norms.by_atlas.items()}
        return replace(self, parts={**self.parts, **added})

    @property
    def synthetic(self) -> bool:
        """Whether it was trained on any synthetic scans."""
        return bool(self.facts.get("synthetic"))

    @property
    def inheritance(self) -> dict[str, Any]:
        """The facts of a model that is made from this one."""
        facts = {key: value for key, value in self.facts.items() if key not in ("name", "version", "aliases")}
        version = self.facts.get("version")
        return facts | {
            "parent": version and f"models:/{self.facts['name']}/{version}",
            "parent_version": version,
        }

    def embed(self, scans: Scans, atlas: str | Atlas | None = None, tr: float | None = None) -> np.ndarray:
        """One row of numbers for each scan, which depends on that scan alone.

        It refuses if most of the scans are `unfamiliar`, and otherwise logs a warning that names those that are.

        Args:
            scans: A corpus, or a list of time × region series of any lengths and of Pearson matrices. A symmetric
                array is taken for a matrix. A region that is constant or NaN counts as missing.
            atlas: The arrays' atlas: the name of one that is built in or that the model has seen, or a value of
                `Corpus.atlases`. Leave it out if the number of regions identifies one that the model has seen.
            tr: The seconds between volumes. Only an autoencoder with dynamics needs it.
        """
        chosen = self._select(scans, atlas, tr=tr)
        backbone = self._encoder_for(chosen)
        _report_unfamiliar(chosen, statuses(backbone, self._own_head(backbone, chosen), chosen))
        blocks = list(backbone.embed_blocks(chosen))
        if len({embeddings.shape[1] for _, embeddings in blocks}) > 1:
            raise ParcelleError("These atlases' embeddings differ in length.", "Choose one with atlas=.")
        rows = np.concatenate([chosen.scans.index.get_indexer(block.scans.index) for block, _ in blocks])
        return np.concatenate([embeddings for _, embeddings in blocks])[rows.argsort()]

    def predict(
        self,
        scans: Scans,
        atlas: str | Atlas | None = None,
        *,
        target: str | None = None,
        tr: float | None = None,
        site: str | None = None,
        subjects: Sequence[Any] | None = None,
        phenotypes: pd.DataFrame | None = None,
        overrides: Sequence[str] = (),
    ) -> pd.DataFrame:
        """The table of `parcelle predict`: each scan's IDs, `status`, `reason`, `score` and prediction.

        Args:
            scans: As for `embed`.
            atlas: As for `embed`.
            tr: As for `embed`.
            target: The recipe whose head to use, if the model has several.
            site: The site of all the scans, in place of a column of sites. Leave it out if the head knows only one.
            subjects: The arrays' IDs. They help to recognise a training person whose fingerprint does not match.
            phenotypes: A row for each array, with its site, or what a model with `confounds.regress` needs.
            overrides: `data.where`, `data.atlases`, and keys that say how phenotypes are read, as `key=value`.
        """
        head = self.head(target)
        recipe = frozen_recipe(head, overrides)
        chosen = self._chosen(scans, atlas, recipe, site, tr=tr, subjects=subjects, phenotypes=phenotypes)
        chosen = grouped_by_site(chosen, recipe).sharing_tangents(head.references)
        backbone = self.reading(chosen)
        scorable(backbone, head, chosen)
        with one_blas_thread():
            status = statuses(backbone, head, chosen, self.seen_by(head, chosen), recipe)
            table, ranked = chosen.scans[IDS].join(status), chosen[status["status"].isin(SCORED)]
            said, rows = Prediction(score(backbone, head, ranked, recipe), head.shares), ranked.scans.index
        table = table.join(pd.DataFrame(said.ranking(head.target), rows))
        table = table.join(pd.DataFrame(said.columns(head.target), rows)[table["status"][rows] == OK])
        return table.assign(**{"synthetic": True} if chosen.synthetic or self.synthetic else {}).reset_index(
            drop=True
        )

    def deviations(
        self,
        scans: Scans,
        atlas: str | Atlas | None = None,
        *,
        controls: Controls = None,
        by: str | None = None,
        site: str | None = None,
        subjects: Sequence[Any] | None = None,
        phenotypes: pd.DataFrame | None = None,
        overrides: Sequence[str] = (),
    ) -> Deviations:
        """The tables of `parcelle deviations`, as `people`, `regions`, `networks`, `connections` and `contrasts`.

        Args:
            scans: As for `embed`. They must include the site's controls.
            atlas: As for `embed`.
            controls: The healthy people: a filter on the phenotypes, or True or False for each scan.
            by: A column of groups to compare.
            site: The site of all the scans, in place of a column of sites.
            subjects: The arrays' IDs, which tell a person's visits from other people's.
            phenotypes: A row for each array, with its age, sex, motion and family, as far as they are known.
            overrides: As for `predict`.
        """
        recipe = with_reading_keys(PLAIN_RECIPE.portable(), overrides)
        chosen = self._chosen(scans, atlas, recipe, site, subjects=subjects, phenotypes=phenotypes)
        return self.find_deviations(chosen, recipe, controls, by)

    def find_deviations(
        self,
        scans: Selection,
        recipe: Recipe,
        controls: Controls,
        by: str | None,
        keep: Callable[[Iterator[pd.DataFrame]], pd.DataFrame] = pd.concat,
    ) -> Deviations:
        """`deviations` for a selection. `keep` lets the command stream the table of connections to its file."""
        if not (norms := self.norms).by_atlas:
            raise ParcelleError(
                f"{self.facts.get('name', 'The model')} has no norms.",
                "Give a model that was pretrained with them, as by `parcelle pretrain default --data CORPUS "
                "--name NAME \"norms.where=diagnosis == 'control'\"`.",
            )
        scans.require_measured("compare with a norm")
        seen = self.recognition(scans).labelled(
            [each for each in self.record.labels if each.label == NORMS_LABEL]
        )
        checks = statuses(self.reading(scans), None, scans)
        return find_deviations(norms, scans, checks, seen, recipe, controls, by, keep)

    def restore(
        self,
        scans: Sequence[np.ndarray] | np.ndarray,
        atlas: str | Atlas | None = None,
        *,
        shrink: bool = False,
        to: str | Atlas | None = None,
    ) -> tuple[np.ndarray, pd.DataFrame]:
        """What `parcelle restore` does, for one site's arrays. Each scan's estimate also draws on the others.

        Args:
            scans: A list of time × region series or of Pearson matrices.
            atlas: As for `embed`.
            shrink: Also estimate what a long scan would show. Otherwise no measured connection changes.
            to: An atlas to carry the scans to.

        Returns:
            The scans × regions × regions correlations, with NaN for what stays missing, and a row for each scan: its
            `expected_error`, `filled_regions`, whether it was `shrunk`, and the `reason` if it was left out.
        """
        from parcelle.restoration.arrays import restore_arrays

        return restore_arrays(on_device(self.backbone), select_arrays(scans, self.atlases, atlas), shrink, to)

    def transformer(self, atlas: str | Atlas | None = None, tr: float | None = None) -> "Embedder":
        """This model as a frozen scikit-learn transformer, from a list of series or matrices to embeddings.

        Args:
            atlas: As for `embed`.
            tr: As for `embed`.
        """
        from parcelle.transformer import Embedder  # scikit-learn takes a second to import.

        return Embedder(self, atlas, tr)

    def embedding_tables(self, scans: Selection) -> Iterator[pd.DataFrame]:
        """The table of `parcelle embed`, a block of rows at a time."""
        backbone = self._encoder_for(scans)
        head = self._own_head(backbone, scans)
        status = statuses(backbone, head, scans, self.seen_by(head, scans) if head else ())
        _log.info("Scans: %s.", counts_of(status["status"]))
        for block, embeddings in backbone.embed_blocks(scans):
            synthetic = [block.sources[source].synthetic for source in block.scans["_source"]]
            yield (
                block.scans[IDS]
                .assign(synthetic=synthetic)
                .join(status.loc[block.scans.index])
                .assign(embedding=list(embeddings))
            )

    def seen_by(self, head: Head, scans: Selection) -> set[str]:
        """The people of `scans` whose labels for this head the model has learned."""
        return self.recognition(scans).labelled(self.labels_like(head))

    def summary(self) -> dict[str, Any]:
        summary = {
            **self.facts,
            "parameters": 0,
            "atlases": {name: atlas.regions for name, atlas in self.atlases.items()},
            "atlases_with_shared_weights": [],
            "embeds_any_atlas": False,
            "heads": {name: head.summary() for name, head in self.heads.items()},
            "norms": self.norms.summary(),
            "plugins": {},
            "config": {},
        }
        if not self.network:
            return summary
        config, plugins, *_ = self.network.stored()
        return summary | self.network.summary() | {"plugins": plugins, "config": config}

    @classmethod
    def summary_in(cls, folder: Place) -> dict[str, Any]:
        """The `summary` of the model in a bundle's folder. It builds only a network that is not described."""
        with _reading(folder) as contents:
            if not contents.network:
                return cls._of(contents).summary()
            summary = cls._of(replace(contents, config={})).summary()
            return summary | dict(contents.network) | {"plugins": contents.plugins, "config": contents.config}

    def head_name(self, target: str | None = None) -> str:
        """The head that `target` names, or else the one that was fine-tuned last, or else the only one."""
        if not self.heads:
            raise ParcelleError(
                f"{self.facts.get('name', 'The model')} has not been fine-tuned, so it has no head.",
                "Run `parcelle finetune RECIPE --model MODEL --data CORPUS --out DIR`, and give DIR/model.",
            )
        name = (
            target or self.facts.get("target") or (next(iter(self.heads)) if len(self.heads) == 1 else None)
        )
        if name is None:
            raise ParcelleError(
                "The model has several heads.", f"Choose one with --target: {', '.join(self.heads)}."
            )
        if name not in self.heads:
            raise ParcelleError(f"--target: the model has no head {name}.", suggest(name, self.heads))
        return name

    def head(self, target: str | None = None) -> Head:
        return self.heads[self.head_name(target)]

    def reading(self, scans: Selection) -> "Backbone | None":
        """The network with the scans' atlases. Scans that do not fit their geometry get a status that says so."""
        return self.network and _covering(self.network, scans)

    def labels_like(self, tested: Target | Head) -> list[TrainingSet]:
        """The training sets on whose people a test of a label, or of one of the model's heads, would score too well.

        A head also holds what it took from its prior, which may be any earlier head whose label may be its own.
        """
        target, sets = tested.target if isinstance(tested, Head) else tested, self.record.labels
        labels = [each.label and Target.from_json(each.label) for each in sets]
        fitted = max(
            (at for at, each in enumerate(labels) if isinstance(tested, Head) and each == target), default=0
        )
        priors = {at for at, each in enumerate(labels[:fitted]) if each and target.may_be(each)}
        return [each for at, each in enumerate(sets) if at in priors or target.leaked_by(each)]

    def recognition(self, scans: Selection) -> Recognition:
        storage = self.config.cluster.storage if self.network else None
        return Recognition(self.record, scans, self.facts.get("run"), storage)

    def _encoder_for(self, scans: Selection) -> "Backbone":
        backbone = _covering(self.backbone, scans)
        try:
            backbone.check(scans)
        except ParcelleError as error:
            known = [name for name in scans.atlases if name in backbone.atlases]
            if 0 < len(known) < len(scans.atlases):
                others = f"To embed the other scans alone, add data.atlases=[{','.join(known)}]."
                raise ParcelleError(error.problem, f"{error.cure} {others}".strip()) from None
            raise
        return on_device(backbone)

    def _own_head(self, backbone: "Backbone", scans: Selection) -> Head | None:
        """The head that a fine-tuned model checks scans by, if it covers their atlases."""
        covers = "target" in self.facts and all(self.head().on(name, backbone) for name in scans.atlases)
        return self.head() if covers else None

    def _chosen(
        self, scans: Scans, atlas: str | Atlas | None, recipe: Recipe, site: str | None, **details: Any
    ) -> Selection:
        """The scans that the recipe's `data` keys choose, at any site that is given."""
        chosen = tell_apart(self._select(scans, atlas, **details), recipe.data.shared_ids)
        chosen = replace(chosen, scans=passing(chosen.scans, recipe.data.where, recipe.data.atlases))
        return at_given_site(chosen, site)

    def _select(self, scans: Scans, atlas: str | Atlas | None, **details: Any) -> Selection:
        if isinstance(scans, Selection):
            return scans
        if isinstance(scans, Corpus | str | os.PathLike):
            return select(scans, atlases=[atlas if isinstance(atlas, str) else atlas.name] if atlas else None)
        return select_arrays(scans, self.atlases, atlas, **details)

    def save(self, folder: Place) -> None:
        """Write the model as JSON and safetensors. With heads, it is patient data: to share it, use `export_model`.

        Args:
            folder: Where to write it.
        """
        people, fingerprints = self.record.to_stored()
        parts = {**self.parts, **{HEAD + name: Part(*head.stored()) for name, head in self.heads.items()}}
        contents = Contents(
            *(self.network.stored() if self.network else ({}, {}, {}, [])),
            parts | ({ROSTERS: Part({}, fingerprints)} if fingerprints else {}),
            people,
            dict(self.facts),
            self.network.summary() if self.network else {},
        )
        write_bundle(contents, Location.of(folder))

    @classmethod
    def load(cls, folder: Place) -> "Model":
        """The model in a bundle's folder. `parcelle.load` also takes registered names."""
        with _reading(folder) as contents:
            return cls._of(contents)

    @classmethod
    def _of(cls, contents: Contents) -> "Model":
        backbone = None
        if contents.config:
            from parcelle.models.backbone import Backbone

            backbone = Backbone.from_stored(
                contents.config, contents.plugins, contents.weights, contents.atlases
            )
        parts = {name: part for name, part in contents.parts.items() if not name.startswith(HEAD)}
        heads = {
            name.removeprefix(HEAD): Head.from_stored(part.settings, part.arrays)
            for name, part in contents.parts.items()
            if name not in parts
        }
        record = TrainingRecord.from_stored(contents.people, parts.pop(ROSTERS, Part({}, {})).arrays)
        return cls(backbone, heads, parts, record, contents.facts)


@contextmanager
def _reading(folder: Place) -> Iterator[Contents]:
    try:
        yield read_bundle(Location.of(folder))
    except (OSError, SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise ParcelleError(
            f"The files of the model in {Location.of(folder)} are damaged or do not belong together "
            f"({str(error)[:300]}).",
            "Copy the whole folder again.",
        ) from error


def _covering(backbone: "Backbone", scans: Selection) -> "Backbone":
    return backbone.covering({name: replace(each, misfit=None) for name, each in scans.atlases.items()})


def _report_unfamiliar(scans: Selection, status: pd.DataFrame) -> None:
    reasons = status["reason"][status["status"] == UNFAMILIAR]
    if reasons.empty:
        return
    named = examples(scans.scans["scan"][reasons.index], 20)
    problem = (
        f"{len(reasons):,} of {len(scans):,} scans fail the checks ({named}). For most, {reasons.mode()[0]}."
    )
    if len(reasons) > len(scans) / 2:
        raise ParcelleError(
            problem, "Check the scans and their atlas. `parcelle embed` gives each scan's status."
        )
    _log.warning("%s Their embeddings mean nothing.", problem)
