import pytest

from parcelle.core.config import read_settings
from parcelle.core.errors import ParcelleError
from parcelle.core.text import read_text

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
WORDS = [
    "Zürich",
    "São Paulo",
    "Tromsø",
    "Gießen",
    "contrôle",
    "a\xa0",
    "5 €",
    "it’s – so",
    "µg",
    "é",
    "a+b-",
]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_short_western_text_reads_as_it_was_written(tmp_path, encoding):
    for word in WORDS:
        for text in (f"subject,site\n01,{word}\n", f"{word}\tb\n0.1\t0.2\n"):
            (tmp_path / "a").write_bytes(text.replace("\n", "\r\n").encode(encoding))
            assert read_text(tmp_path / "a") == text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_an_accent_at_the_end_of_a_long_file_counts(tmp_path, encoding):
    text = "0.123\t0.456\n" * 40_000 + "Zürich"
    (tmp_path / "a").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "a") == text


@pytest.mark.parametrize(
    ("encoding", "cells"),
    [
        ("cp1250", ["Łódź", "Wrocław"]),
        ("cp1250", ["kobieta", "mężczyzna"]),
        ("gbk", ["北京,男,患者", "上海,女,对照"]),
        ("cp1252", ["Besançon", "Nîmes", "Orléans"]),
        ("cp1252", ["Bodø", "Ålesund", "Næstved"]),
        ("cp1252", ["A Coruña", "Cefalù", "Guimarães"]),
    ],
)
def test_polish_and_chinese_tables_are_read_and_western_ones_still_are(encoding, cells, tmp_path):
    text = "subject,site\n" + "".join(f"{at:02d},{cell}\n" for at, cell in enumerate(cells * 3))
    (tmp_path / "a").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "a") == text


def test_bytes_that_are_no_text_are_refused(tmp_path):
    (tmp_path / "a").write_bytes(bytes(range(256)) * 4)
    with pytest.raises(ParcelleError, match="Save it as UTF-8"):
        read_text(tmp_path / "a")


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_settings_are_read_in_any_of_the_encodings(tmp_path, encoding):
    (tmp_path / "a.yaml").write_bytes("label: Größe\n".encode(encoding))
    assert read_settings("finetune", str(tmp_path / "a.yaml")) == {"label": "Größe"}


@pytest.mark.parametrize(("encoding", "shown"), [("utf-8", False), ("cp1250", True)])
def test_a_guess_is_shown_by_the_words_that_it_gives(tmp_path, caplog, encoding, shown):
    (tmp_path / "a").write_bytes("subject,site\n01,Gdańsk\n".encode(encoding))
    assert (read_text(tmp_path / "a").split(",")[-1].strip() in caplog.text) == shown
