"""A network with its fitted preprocessing: all that is needed to embed a scan."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from parcelle.atlases.atlas import Atlas
from parcelle.core.errors import ParcelleError
from parcelle.corpus.selection import Selection
from parcelle.graph.batch import Features, GraphBatch
from parcelle.graph.cpu import fast_products
from parcelle.models.base import Fitted, Objective
from parcelle.models.catalogue import architecture, build_objective
from parcelle.models.config import PretrainConfig
from parcelle.models.preprocessor import Preprocessor

Preprocessors = Mapping[str, Preprocessor[Any]]
Then = Callable[[Selection, np.ndarray], Any]
Use = Callable[[Selection, Features], Any]


def fitted_arrays(preprocessors: Preprocessors) -> Fitted:
    return {atlas: preprocessors[atlas].arrays for atlas in sorted(preprocessors)}


@dataclass(frozen=True)
class Backbone:
    config: PretrainConfig
    preprocessors: Preprocessors
    objective: Objective

    @classmethod
    def untrained(cls, config: PretrainConfig, preprocessors: Preprocessors) -> "Backbone":
        return cls(config, preprocessors, build_objective(config, fitted_arrays(preprocessors)).eval())

    @classmethod
    def blank(cls, config: PretrainConfig) -> "Backbone":
        """An architecture with no weights and no atlases: where training from scratch starts."""
        return cls(config, {}, Objective())

    @property
    def inputs(self) -> type[Preprocessor[Any]]:
        return architecture(self.config.model.encoder).inputs

    @property
    def atlases(self) -> dict[str, Atlas]:
        return {name: preprocessor.atlas for name, preprocessor in self.preprocessors.items()}

    @property
    def placed(self) -> list[str]:
        """The atlases that go through shared weights alone. Their embeddings have one length and one meaning."""
        return [name for name, preprocessor in self.preprocessors.items() if preprocessor.placed]

    def twin(self) -> "Backbone":
        """The untrained control: the same model, with nothing learned from scans but a mean and a scale."""
        return self.untrained(
            self.config, {name: each.unlearned() for name, each in self.preprocessors.items()}
        )

    def extended(self, preprocessors: Preprocessors, config: PretrainConfig | None = None) -> "Backbone":
        """A copy that also has the atlases of `preprocessors`, with untrained layers where they need their own."""
        wider = self.untrained(config or self.config, {**preprocessors, **self.preprocessors})
        wider.objective.load_state_dict(self.objective.state_dict(), strict=False)
        return wider

    def covering(self, atlases: Mapping[str, Atlas]) -> "Backbone":
        """The model, extended to those of `atlases` that it has never seen but can read from their geometry alone."""
        unseen = {name: atlas for name, atlas in atlases.items() if self.placed and name not in self.atlases}
        added = {name: each for name, atlas in unseen.items() if (each := self._without_fitting(atlas))}
        return self.extended(added) if added else self

    def _without_fitting(self, atlas: Atlas) -> Preprocessor[Any] | None:
        for known in (self.preprocessors[name] for name in self.placed):
            if known.atlas.geometry == atlas.trusted_geometry:  # The same atlas under another name.
                return self.inputs(self.config, atlas, known.arrays)
        return self.inputs.unfitted(self.config, atlas)

    def preprocessor(self, atlas: str) -> Preprocessor[Any]:
        if atlas not in self.preprocessors:
            geometry = (
                "With geometry that its scans fit (`parcelle ingest --geometry`), it needs no fitting. "
            )
            raise ParcelleError(
                f"The model has never seen atlas {atlas}; it knows {', '.join(self.preprocessors)}.",
                f"{geometry * bool(self.placed)}Fit layers for it with `parcelle pretrain CONFIG --data CORPUS "
                "--name NEW start_from=MODEL`, or use `parcelle finetune`, which fits them in each training fold.",
            )
        return self.preprocessors[atlas]

    def check(self, scans: Selection) -> None:
        """Refuse scans on an atlas that the model lacks, or has with other regions."""
        for name, atlas in scans.atlases.items():
            self.preprocessor(name).atlas.order_of(atlas)

    def check_for_training(self, scans: Selection) -> None:
        """Refuse to train on scans whose regions or geometry disagree with the model's atlas of the same name."""
        for name, atlas in scans.atlases.items():
            self.atlases.get(name, atlas).order_of(atlas)
            if atlas.misfit and name in self.placed:
                raise ParcelleError(atlas.misfit, "Or give their atlas a name of its own.")

    def embed_blocks(
        self, scans: Selection, then: Then = lambda _, embeddings: embeddings, cache_as: object = None
    ) -> Iterator[tuple[Selection, Any]]:
        """Embed scans in bounded memory: each one-atlas block, with what `then` makes of its [B, E] embeddings.

        `cache_as` is all that `then` depends on. With it, results go through `scans.finished`, if there is one.
        """

        def embed(block: Selection, features: Features) -> Any:
            (atlas,) = block.atlases
            return then(block, self.embed_features(atlas, features))

        if scans.finished is None or cache_as is None:
            return self.on_features(scans, embed)
        blocks = list(scans.blocks())
        cache = scans.finished.within(
            cache_as,
            self.config.model_dump_json(),
            {name: each.cpu().numpy() for name, each in self.objective.state_dict().items()},
            [(each.atlas.to_json(), sorted(each.arrays.items())) for each in self.preprocessors.values()],
            [each.to_json() for source in scans.sources for each in source.atlases.values()],
            scans.fingerprint,
            scans.scans["tr"].tolist(),
        )

        def embed_some(positions: list[int]) -> Iterator[Any]:
            return (result for _, result in self.on_features(scans, embed, [blocks[at] for at in positions]))

        return zip(blocks, cache.get_each(range(len(blocks)), embed_some), strict=True)

    def on_features(
        self, scans: Selection, use: Use, blocks: Iterable[Selection] | None = None
    ) -> Iterator[tuple[Selection, Any]]:
        """Each one-atlas block, or each of `blocks`, with what `use` makes of its features.

        On a cluster the workers do all of it, unless the network is on a GPU here, which they then feed.
        """
        self.check(scans)
        preprocessors = self.preprocessors

        def prepare(block: Selection) -> tuple[Selection, Features]:
            (atlas,) = block.atlases
            return block, preprocessors[atlas].read(block)

        if self.device.type == "cpu":
            return scans.map("Embeddings", prepare, blocks, lambda prepared: use(*prepared))
        return ((block, use(*prepared)) for block, prepared in scans.map("Features", prepare, blocks))

    @property
    def device(self) -> torch.device:
        return next(self.objective.parameters()).device

    def embed_features(self, atlas: str, features: Features) -> np.ndarray:
        return self.apply(self.objective.encoder.embed, atlas, features)

    @torch.no_grad()
    def apply(self, function: Callable[[GraphBatch], Tensor], atlas: str, features: Features) -> np.ndarray:
        """A function of batches, in evaluation mode, on any number of scans."""
        self.objective.eval()
        device, results = self.device, []
        size = 256 if device.type == "cuda" else 32  # On a CPU, small batches stay in cache.
        for start in range(0, len(features["present"]), size):
            some = {name: array[start : start + size] for name, array in features.items()}
            with fast_products(device):
                results.append(function(GraphBatch.unpack(atlas, some, device)).cpu().numpy())
        return np.concatenate(results)

    def to(self, device: torch.device | str) -> "Backbone":
        return replace(self, objective=copy.deepcopy(self.objective).to(device))
