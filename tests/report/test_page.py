import html
import re
from xml.etree import ElementTree

import pandas as pd
import pytest
from jinja2 import ChoiceLoader, DictLoader

from parcelle.core.storage import Location
from parcelle.report import text
from parcelle.report.figures import new_figure, styled
from parcelle.report.page import MAX_ROWS_SHOWN, Page

TEMPLATE = """
{% extends "page.html" %}
{% block title %}{{ name }}{% endblock %}
{% block body %}
  {{ facts({name: name}) }}
  {% call table("sites", rows) %}{{ name }}{% endcall %}
  {% call figure("sites", bars(name)) %}{{ name }}{% endcall %}
{% endblock %}
"""


@styled
def bars(name):
    figure = new_figure()
    figure.subplots().barh([name], [1])
    return figure


@pytest.fixture
def saved(tmp_path, monkeypatch):
    """A function that saves a new page with a table and a figure, and returns its HTML."""
    loader = ChoiceLoader([DictLoader({"new.html": TEMPLATE}), text._TEMPLATES.loader])
    monkeypatch.setattr(text, "_TEMPLATES", text._TEMPLATES.overlay(loader=loader))

    def save(name="north", rows=1, synthetic=False):
        table = pd.DataFrame({"=site": [name] * rows, "effect": -1.5})
        Page("new.html", synthetic, name=name, rows=table, bars=bars).save(Location.of(tmp_path))
        return (tmp_path / "report.html").read_text()

    return save


@pytest.mark.parametrize(
    ("name", "in_table", "shown"),
    [
        ("<script>alert(1)</script>", None, None),
        ('"><script>{{ 7 * 7 }}', None, None),
        (r"$\broken{$", None, None),
        ("北京", None, None),
        ("=1+1", "'=1+1", None),
        ("@home", "'@home", None),
        ("north\x0bwing", None, "north wing"),
        ("north\x1b[2J\uffff", None, "north [2J"),
    ],
)
@pytest.mark.filterwarnings("error::UserWarning")
def test_users_text_stays_text_in_the_page_its_tables_and_its_figures(saved, tmp_path, name, in_table, shown):
    page = saved(name)
    assert "<script" not in page
    assert html.unescape(re.search("<td>(.*?)</td>", page)[1]).strip() == (shown or name)
    assert pd.read_csv(tmp_path / "tables/sites.csv").to_dict("list") == {
        "'=site": [in_table or name],
        "effect": [-1.5],
    }
    drawn = ElementTree.parse(tmp_path / "figures/sites.svg").iterfind(".//{*}text")
    assert (shown or name) in {element.text.strip() for element in drawn}


@pytest.mark.parametrize("synthetic", [True, False])
@pytest.mark.parametrize("file", ["report.html", "tables/sites.csv", "figures/sites.svg"])
def test_synthetic_data_is_marked_in_every_file(saved, tmp_path, file, synthetic):
    saved(synthetic=synthetic)
    assert ("synthetic" in (tmp_path / file).read_text().lower()) is synthetic


def test_a_long_table_is_cut_short_on_the_page_and_whole_in_its_file(saved, tmp_path):
    assert "7 more rows" in saved(rows=MAX_ROWS_SHOWN + 7)
    assert len(pd.read_csv(tmp_path / "tables/sites.csv")) == MAX_ROWS_SHOWN + 7
