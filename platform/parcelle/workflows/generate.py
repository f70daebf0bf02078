"""`parcelle generate`."""

from collections.abc import Sequence

from parcelle.analysis.generation import Generation, Line
from parcelle.core.output_folder import output_folder
from parcelle.corpus.selection import select
from parcelle.corpus.store import Corpus, Place
from parcelle.tracking.models import ModelLike, load


def generate(
    model: ModelLike,
    count: int,
    out: Place,
    seed: int = 0,
    atlas: str | None = None,
    walk: int | None = None,
    line: Line | None = None,
    as_patient_data: bool = False,
    condition: str | None = None,
    classes: Sequence[str] = (),
    detail: bool = False,
    data: Place | Sequence[Place] | None = None,
) -> Corpus:
    """Write a synthetic corpus of correlation matrices on an autoencoder's coarse regions.

    Args:
        model: An autoencoder.
        count: How many scans to write.
        out: The new corpus's folder.
        seed: What the scans are drawn from.
        atlas: Which generator to use, if the model has several.
        walk: Follow this principal component of the training latents, counted from 1, instead of drawing.
        line: Go from one latent to another, instead of drawing.
        as_patient_data: Skip the membership test, and mark the corpus as patient data.
        condition: A column of classes in the training corpus, such as `diagnosis`. Each scan gets one of them.
        classes: Those to generate, in equal numbers. The default is all.
        detail: Also copy how the classes differ beyond the latents. It needs `as_patient_data`.
        data: The model's training corpora, if they have moved.
    """
    generation = Generation.plan(
        load(model), count, seed, atlas, walk, line, select(data).sources if data else ()
    )
    generation = generation.conditioned(
        condition, [classes] if isinstance(classes, str) else classes, not as_patient_data, detail
    )
    with output_folder(out, "generate") as location:
        if not as_patient_data:
            generation.require_anonymous()
        generation.write(location, as_patient_data)
    return Corpus(out)
