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
from parcelle.corpus.resumable import resumed_blocks
from parcelle.corpus.selection import Selection
from parcelle.graph.batch import Features, GraphBatch
from parcelle.graph.cpu import fast_products
from parcelle.models.base import Fitted, Objective
from parcelle.models.catalogue import architecture, build_objective, config_of, plugins_of, require_installed
from parcelle.models.config import PretrainConfig
from parcelle.models.preprocessor import Preprocessor

Preprocessors = Mapping[str, Preprocessor[Any]]
Arrays = Mapping[str, np.ndarray]
StoredAtlases = list[tuple[dict[str, Any], Arrays]]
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

    @classmethod
    def from_stored(
        cls, config: dict[str, Any], plugins: Mapping[str, str], weights: Arrays, atlases: StoredAtlases
    ) -> "Backbone":
        require_installed(plugins)
        settings = config_of(config)
        inputs = architecture(settings.model.encoder).inputs
        preprocessors = {
            each["name"]: inputs(settings, Atlas.from_json(each), arrays) for each, arrays in atlases
        }
        backbone = cls.untrained(settings, preprocessors)
        backbone.objective.load_state_dict({name: torch.tensor(each) for name, each in weights.items()})
        return backbone

    def stored(self) -> tuple[dict[str, Any], Mapping[str, str], Arrays, StoredAtlases]:
        """Its config, plug-ins, weights and preprocessing, as JSON values and arrays."""
        return (
            self.config.model_dump(mode="json"),
            plugins_of(self.config),
            {name: each.cpu().numpy() for name, each in self.objective.state_dict().items()},
            [(each.atlas.to_json(), each.arrays) for each in self.preprocessors.values()],
        )

    def summary(self) -> dict[str, Any]:
        """What only the built network can tell. A bundle stores it, so that showing a model needs no torch."""
        inputs = getattr(self.config, "input", None)
        return {
            "parameters": sum(parameter.numel() for parameter in self.objective.parameters()),
            "atlases": {name: atlas.regions for name, atlas in self.atlases.items()},
            "atlases_with_shared_weights": self.placed,
            "embeds_any_atlas": bool(self.placed and inputs and not inputs.needs_reference),
        }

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

    def embed_blocks(self, scans: Selection) -> Iterator[tuple[Selection, np.ndarray]]:
        """Embed scans in bounded memory: each one-atlas block, with its [B, E] embeddings."""

        def embed(block: Selection, features: Features) -> np.ndarray:
            (atlas,) = block.atlases
            return self.embed_features(atlas, features)

        def embed_some(blocks: list[Selection]) -> Iterator[np.ndarray]:
            return (embeddings for _, embeddings in self.on_features(scans, embed, blocks))

        return resumed_blocks(scans, self.cache_inputs, embed_some)

    def cache_inputs(self) -> object:
        """All that its embeddings depend on, for the key of a cache."""
        config, _, weights, atlases = self.stored()
        return config, weights, [(atlas, sorted(arrays.items())) for atlas, arrays in atlases]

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
