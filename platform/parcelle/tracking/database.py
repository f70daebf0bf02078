"""MLflow's SQLite file in PARCELLE_HOME: made whole or not at all, and still right after the home has moved."""

import sqlite3
from contextlib import closing
from pathlib import Path

from parcelle.core.storage import Location, home

EXPERIMENT = "parcelle"
_PLACES = {
    "experiments": ["artifact_location"],
    "runs": ["artifact_uri"],
    "model_versions": ["source", "storage_location"],
}


def database_uri(folder: Path | None = None) -> str:
    from sqlalchemy import URL

    return URL.create("sqlite", database=str((folder or home()) / "mlflow.db")).render_as_string()


def artifacts_uri() -> str:
    return (home() / "artifacts").as_uri()


def prepare_database() -> None:
    """Call this under the home's lock."""
    file = home() / "mlflow.db"
    if file.exists():
        with closing(sqlite3.connect(file, timeout=30)) as database, database:
            if _is_complete(database):
                _follow_home(database)
                return
    from mlflow import MlflowClient

    stem = Location.of(home() / "mlflow")
    aside = Path(stem.partial().uri)
    try:
        MlflowClient(database_uri(aside))
        (aside / file.name).replace(file)
    finally:
        stem.remove_partial()


def _is_complete(database: sqlite3.Connection) -> bool:
    """MLflow adds its default experiment last, so a database without one has never held anything."""
    return all(
        database.execute(query).fetchone()
        for query in ("SELECT 1 FROM sqlite_master WHERE name = 'experiments'", "SELECT 1 FROM experiments")
    )


def _follow_home(database: sqlite3.Connection) -> None:
    """MLflow stores where artifacts are as absolute paths."""
    new = artifacts_uri()
    query = "SELECT artifact_location FROM experiments WHERE name LIKE ? AND artifact_location LIKE ?"
    for (old,) in set(database.execute(query, (f"{EXPERIMENT}%", "file:%/artifacts"))) - {(new,)}:
        for table, columns in _PLACES.items():
            for column in columns:
                database.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE instr({column} || '/', :old || '/') = 1",
                    {"old": old, "new": new},
                )
