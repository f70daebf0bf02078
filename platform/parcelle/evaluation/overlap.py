"""Whom a model has met before: scans are allowed and counted, and the label under test is an error."""

from dataclasses import dataclass

from parcelle.core.errors import ParcelleError
from parcelle.corpus.selection import Selection
from parcelle.model import Model
from parcelle.study.target import Target


@dataclass(frozen=True)
class Overlap:
    people: int | None
    """Those whose unlabelled scans the model has seen. None is unknown."""
    by_fingerprint: bool
    """Whether people were also sought under other IDs."""
    labels_checked: bool
    """Whether it is known that the model has seen none of their labels."""
    other_labels_in_weights: dict[str, int]
    """For each other label that shaped the shared weights, how many of these people's it was."""
    other_labels_in_heads: dict[str, int]
    """The same for each head. Such a head would hand its labels on, so it is not used."""


def check_overlap(model: Model, name: str, scans: Selection, target: Target) -> Overlap:
    """Count the people of `scans` who were in pretraining, and refuse if it has seen any one's `target`."""
    met = model.recognition(scans)
    if labelled := met.labelled_for(target):
        subjects = sorted(scans.scans["subject"][scans.scans["person"].isin(labelled)].unique())
        cure = f'data.where="subject not in {subjects}"' if len(subjects) <= 30 else "data.where"
        raise ParcelleError(
            f"{name} was trained on, or chosen by, the labels of {len(labelled)} of these people (such as "
            f"{subjects[0]}), under the same or other IDs, so its score would be too good.",
            f"Use a model that has not seen their labels, or leave them out with {cure}.",
        )
    shaping = [record for record in model.provenance.labels if record.in_weights and record.target]
    in_weights = {each.target.name: len(met.with_labels([each])) for each in shaping if each.target}
    in_heads = {key: len(met.labelled_for(head.target)) for key, head in model.heads.items()}
    people, whole = met.with_scans()
    return Overlap(
        None if people is None else len(people),
        whole,
        model.provenance.labels_known,
        *({key: count for key, count in counts.items() if count} for counts in (in_weights, in_heads)),
    )
