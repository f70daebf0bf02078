"""Every membership test of a model: its backbone's, its generators', and those of the model it started from."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from parcelle.analysis.autoencoder import Autoencoder
from parcelle.analysis.generator import Generator, generator_atlases
from parcelle.connectome.correlation import pack, unpack
from parcelle.corpus.selection import Selection, Source
from parcelle.model import Model
from parcelle.privacy.membership import WEIGHTS, AboutMean, Membership, Statistic, trace_mean
from parcelle.privacy.norms import NORMS, trace_norms
from parcelle.privacy.stored_parts import Split, split_of, statistics_of, trace_backbone

if TYPE_CHECKING:  # It imports scikit-learn, which pretraining has no other use for.
    from parcelle.analysis.conditioning import Condition

GENERATED = ("generated mean", "generated axes", "generated copies")
_DRAWS = 500
_MOST_VALUES = 4_000_000


def audited(model: Model, split: Split, parent: Model | None, healthy: Selection | None = None) -> Model:
    """A model that has just been trained, with its tests among its facts. Any norms were fitted on `healthy`."""
    tests = _measured(model, split, list(parent.atlases) if parent else [])
    tests += trace_norms(healthy, split) if healthy else []
    # A parent's norms are not handed on.
    tests += [test for test in membership_of(parent) if test.part != NORMS] if parent else []
    return replace(model, facts={**model.facts, "membership": [test.to_json() for test in tests]})


def membership_of(model: Model) -> list[Membership]:
    """A model's stored tests, or else new ones on its training corpora. A part with no test is listed as unknown."""
    if model.network is None:  # A linear model is all head, which is patient data without any test.
        return []
    tests = _stored(model)
    # Whose scans a parent's statistics came from is known only while the child is trained.
    if "membership" not in model.facts and not model.config.start_from and (split := split_of(model)):
        tests = _measured(model, split, [])
    held = [
        (part, atlas) for atlas, each in model.backbone.preprocessors.items() for part in statistics_of(each)
    ]
    held += [(GENERATED[0], atlas) for atlas in generator_atlases(model)]
    if not tests and model.config.train.epochs:
        held += [(WEIGHTS, atlas) for atlas in model.atlases]
    tested = {(test.part, test.atlas) for test in tests}
    return tests + [Membership(*each) for each in held if each not in tested]


def generator_membership(generator: Generator, at_hand: Sequence[Source] = ()) -> list[Membership]:
    """A generator's stored tests, or else new ones on its training corpora, which may be among those `at_hand`."""
    model = generator.model
    if stored := [
        each for each in _stored(model.bundle) if each.part in GENERATED and each.atlas == model.atlas
    ]:
        return stored
    split = split_of(model.bundle, at_hand)
    return _of_draws(generator, split) if split else [Membership(GENERATED[0], model.atlas)]


def trace_generated(
    model: Autoencoder, blocks: Iterable[tuple[np.ndarray, ...]], split: Split
) -> list[Membership]:
    """Test the first of some generated matrices: their mean, the ways in which they vary, and each by itself."""
    kept: list[np.ndarray] = []
    for _, matrices, *_ in blocks:
        kept.extend(pack(matrices).astype(np.float32))
        if len(kept) >= np.clip(_MOST_VALUES // len(kept[0]), _DRAWS // 5, 2 * _DRAWS):
            break
    generated, sample = np.array(kept), split.sample(model.atlas)
    mean = generated.mean(axis=0)
    about = AboutMean(
        unpack(mean), *map(np.concatenate, zip(*model.preprocessor.coarse(sample.scans), strict=True))
    )
    statistics: list[partial[Statistic]] = [
        partial(about.trace_mean),
        partial(about.trace_axes, generated - mean),
        partial(about.trace_copies, generated),
    ]
    return [sample.test(part, model.atlas, each) for part, each in zip(GENERATED, statistics, strict=True)]


def class_membership(condition: "Condition") -> list[Membership]:
    """The tests of each class's generated scans, by someone who knows a person's class as well as their scan."""
    model, labelled, tests = condition.generator.model, condition.labelled, []
    blocks = condition.sample(_DRAWS * len(condition.classes), seed=0)
    latents, matrices, labels = map(
        np.concatenate, zip(*((z, m.astype("f4"), y) for z, m, y in blocks), strict=True)
    )
    for name in condition.classes:
        inside = (labelled.scans.scans["_class"] == name).to_numpy()
        sample = Split(labelled.scans[inside], labelled.member[inside]).sample(model.atlas)
        # Labels act through the latents, where their trace is not lost among thousands of connections.
        own = np.concatenate([block.latents for block in model.encode(sample.scans)])
        departures = (own - latents[labels == name].mean(axis=0)) / condition.generator.scale
        found = [sample.test("generated latents", model.atlas, partial(trace_mean, departures))]
        found += trace_generated(model, [(latents[labels == name], matrices[labels == name])], sample)
        tests += [replace(test, part=f"{test.part} of class {name}") for test in found]
    return tests


def _stored(model: Model) -> list[Membership]:
    return [Membership.from_json(each) for each in model.facts.get("membership", ())]


def _measured(model: Model, split: Split, inherited: Sequence[str]) -> list[Membership]:
    tests = trace_backbone(model.backbone, split, inherited)
    for atlas in generator_atlases(model):
        tests += _of_draws(Generator.of(Autoencoder(model, atlas)), split)
    return tests


def _of_draws(generator: Generator, split: Split) -> list[Membership]:
    return trace_generated(generator.model, generator.sample(_DRAWS, seed=0), split)
