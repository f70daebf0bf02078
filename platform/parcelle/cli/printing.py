"""Tables and summaries on the terminal."""

from typing import TYPE_CHECKING

from parcelle.core.wording import counted, printable

if TYPE_CHECKING:
    import pandas as pd

    from parcelle.corpus.store import Corpus

_MOST_ROWS = 30


def print_corpus(corpus: "Corpus") -> None:
    index = corpus.index
    people = counted(len(index.drop_duplicates(["cohort", "subject"])), "person", "people")
    atlases = ", ".join(f"{name} ({atlas.regions} regions)" for name, atlas in corpus.atlases.items())
    print(printable(f"{corpus.location} has {counted(len(index), 'scan')} of {people}, on {atlases}."))
    if dead := int((index["dead_regions"] > 0).sum()):
        print(f"Scans with regions that have no signal, and are masked: {dead:,}. See `parcelle inspect`.")


def print_table(table: "pd.DataFrame") -> None:
    if len(table):
        shown = table.head(_MOST_ROWS).astype(object).where(table.notna(), "–").map(printable)
        print(f"\n{shown.rename(columns=printable).to_string(index=False)}")
    if len(table) > _MOST_ROWS:
        print(f"and {len(table) - _MOST_ROWS:,} more")
