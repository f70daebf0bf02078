import math

import pytest
from markupsafe import Markup

from parcelle.report.text import interval, p_value, paragraphs, short


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (interval(0.7124, 0.65, 0.7746), "0.712 (0.650 to 0.775)"),
        (interval(0.01, -0.02, 0.04, "+"), "+0.010 (−0.020 to +0.040)"),
        (interval(math.nan, 0, 1), "–"),
        (p_value(0.0004), "< 0.001"),
        (p_value(math.nan), "–"),
        (short("abcdefghijklmnop", 10), "abcd…lmnop"),
    ],
)
def test_numbers_and_labels_are_written_in_one_style(written, expected):
    assert written == expected


@pytest.mark.parametrize("name", ["a</p><p>b", "<b>bold</b> &amp; co", "<!-- note -->"])
def test_plain_text_has_a_line_for_each_paragraph_and_users_text_as_it_was(name):
    markup = Markup("<p>Site\n   <strong>{}</strong>.</p> <p> </p> <li>Next</li>").format(name)
    assert paragraphs(markup) == [f"Site {name}.", "Next"]
