"""The model registry: names, versions and aliases."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from parcelle.core.errors import ParcelleError, suggest
from parcelle.tracking.client import connect, shown_uri

BUNDLE_PATH = "artifacts/bundle"
_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}"
_REFERENCE = re.compile(rf"(?:models:/)?({_NAME})(?:@([\w-]+))?|models:/({_NAME})/(\d+|latest)")


@dataclass(frozen=True)
class Version:
    name: str
    version: int
    aliases: tuple[str, ...]
    tags: dict[str, str]
    created: float
    run_id: str

    @property
    def uri(self) -> str:
        return f"models:/{self.name}/{self.version}"


def require_valid_name(name: str) -> None:
    if not re.fullmatch(_NAME, name):
        raise ParcelleError(
            f"{name!r} cannot name a model.", "Use up to 100 letters, digits, dots, dashes and underscores."
        )


def is_reference(model: str) -> bool:
    return _REFERENCE.fullmatch(model) is not None


def versions(name: str | None = None) -> list[Version]:
    """The versions of one model or of all, oldest first."""
    if name:
        require_valid_name(name)
    with connect() as client:
        where = f"name = '{name}'" if name else ""
        aliases = {model.name: model.aliases for model in _pages(client.search_registered_models, where)}
        found = [
            Version(
                each.name,
                int(each.version),
                tuple(
                    alias for alias, at in aliases.get(each.name, {}).items() if int(at) == int(each.version)
                ),
                dict(each.tags),
                each.creation_timestamp / 1000,
                each.run_id,
            )
            for each in _pages(client.search_model_versions, where)
        ]
    return sorted(found, key=lambda version: (version.name, version.version))


def _pages(search: Any, where: str) -> Iterator[Any]:
    page = search(where)
    yield from page
    while page.token:
        page = search(where, page_token=page.token)
        yield from page


def resolve(model: str) -> Version:
    """The version that NAME, NAME@ALIAS or models:/NAME/VERSION stands for."""
    if not (parts := _REFERENCE.fullmatch(model)):
        raise ParcelleError(
            f"{model!r} is not a registered model.", "Write NAME, NAME@ALIAS or models:/NAME/VERSION."
        )
    name, wanted = parts[1] or parts[3], parts[2] or parts[4] or "latest"
    known = versions(name)
    if not known:
        names = {version.name for version in versions()}
        raise ParcelleError(
            f"{name} is neither a model's folder nor registered at {shown_uri()}.", suggest(name, names)
        )
    choices = {key: each for each in known for key in (str(each.version), *each.aliases, "latest")}
    if wanted not in choices:
        raise ParcelleError(
            f"Model {name} has no version or alias {wanted}.", f"It has: {', '.join(choices)}."
        )
    return choices[wanted]


@contextmanager
def downloaded(version: Version) -> Iterator[Path]:
    """The version's bundle, in a folder that lasts as long as the context."""
    with tempfile.TemporaryDirectory() as scratch:
        with connect() as client:
            folder = client.download_artifacts(version.run_id, f"model/{BUNDLE_PATH}", scratch)
        yield Path(folder)


def set_alias(version: Version, alias: str) -> None:
    if not re.fullmatch(r"[A-Za-z][\w-]*", alias) or re.fullmatch(r"latest|v\d+", alias, re.IGNORECASE):
        raise ParcelleError(
            f"{alias!r} cannot be an alias.",
            "Use a word such as champion; `latest` and `v1`, `v2`… are reserved.",
        )
    with connect() as client:
        client.set_registered_model_alias(version.name, alias, str(version.version))
