"""`parcelle models`."""

from typing import Any

from parcelle.core.output_folder import output_folder
from parcelle.corpus.store import Place
from parcelle.model import Model
from parcelle.report.model_card import model_card
from parcelle.tracking import registry
from parcelle.tracking.models import ModelLike, load, name_of, summary_of


def list_models() -> list[registry.Version]:
    """Every registered version."""
    return registry.versions()


def show_model(model: ModelLike) -> dict[str, Any]:
    """A model's size, training, heads, membership tests and settings, as `models show --json` prints them.

    Args:
        model: A registered name, a model's folder or a `Model`.
    """
    return summary_of(model)


def promote_model(model: str | registry.Version, alias: str) -> registry.Version:
    """Point an alias at a version.

    Args:
        model: NAME, NAME@ALIAS or models:/NAME/VERSION.
        alias: A word such as `champion`.
    """
    version = registry.resolve(name_of(model))
    registry.set_alias(version, alias)
    return registry.resolve(version.uri)


def export_model(
    model: ModelLike, out: Place, as_patient_data: bool = False, all_heads: bool = False
) -> Model:
    """Write a model to share, with a model card. One that could reveal who it was trained on is refused.

    Args:
        model: A registered name, a model's folder or a `Model`.
        out: A new or empty folder.
        as_patient_data: Export even such a model, with its record of whom it has seen.
        all_heads: Keep the other heads that a fine-tuned or calibrated model has from its parent.
    """
    from parcelle.analysis.audit import membership_of  # Listing and showing models need no torch.
    from parcelle.privacy.sharing import prepare_export

    loaded = load(model)
    with output_folder(out, "export") as folder:
        shared = prepare_export(loaded, membership_of(loaded), as_patient_data, all_heads)
        shared.save(folder)
        (folder / "README.md").write(model_card(shared.summary()).encode())
    return shared
