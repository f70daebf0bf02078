from xml.etree import ElementTree

import pandas as pd

from parcelle.report.page import MAX_ROWS_SHOWN, Page

AWKWARD = ["<script>alert(1)</script>", "=1+1", r"$\broken{$", "@home"]


def test_users_text_stays_text_in_the_page_its_tables_and_its_figures(tmp_path):
    page = Page(AWKWARD[0])
    page.lead(AWKWARD[0])
    page.facts({AWKWARD[0]: AWKWARD[0]})
    page.table("sites", pd.DataFrame({"=site": AWKWARD, "effect": [-1.5, 2, 3, None]}), AWKWARD[0])
    with page.figure("sites", AWKWARD[0]) as figure:
        figure.subplots().barh(AWKWARD, [1, 2, 3, 4])
    page.save(tmp_path)

    assert "<script" not in (tmp_path / "report.html").read_text()
    saved = pd.read_csv(tmp_path / "tables/sites.csv")
    assert list(saved["'=site"]) == [AWKWARD[0], "'=1+1", AWKWARD[2], "'@home"]
    assert saved["effect"][0] == -1.5
    drawn = {element.text for element in ElementTree.parse(tmp_path / "figures/sites.svg").iter()}
    assert drawn >= set(AWKWARD)


def test_synthetic_data_is_marked_in_every_file(tmp_path):
    page = Page("Title", synthetic=True)
    page.table("numbers", pd.DataFrame({"a": [1]}))
    with page.figure("line", "A line.") as figure:
        figure.subplots().plot([0, 1])
    page.save(tmp_path)
    for file in ("report.html", "tables/numbers.csv", "figures/line.svg"):
        assert "synthetic" in (tmp_path / file).read_text().lower()
    assert "synthetic" not in Page("Title").html().lower()


def test_a_long_table_is_cut_short_on_the_page_and_whole_in_its_file(tmp_path):
    page = Page("Title")
    page.table("long", pd.DataFrame({"n": range(MAX_ROWS_SHOWN + 7)}))
    page.save(tmp_path)
    assert "7 more rows" in page.html()
    assert len(pd.read_csv(tmp_path / "tables/long.csv")) == MAX_ROWS_SHOWN + 7
