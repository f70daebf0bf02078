import inspect
import re
import shlex

import pytest

import parcelle
from parcelle.cli.arguments import spread_corpora
from parcelle.cli.main import build_parser
from scripts import reference
from tests.support.pages import ROOT, blocks


@pytest.mark.parametrize("page", reference.PAGES)
def test_the_reference_matches_the_code(page):
    assert (reference.FOLDER / page).read_text() == reference.PAGES[page](), "Run python scripts/reference.py"


def test_every_argument_of_every_command_is_described():
    parsers = list(reference.commands(build_parser()))
    assert [(each.prog, action.dest) for each in parsers for action in each._actions if not action.help] == []


def test_every_public_parameter_is_described():
    public = [getattr(parcelle, name) for name in parcelle.__all__ if name not in ("Model", "ParcelleError")]
    for name, members in reference.CLASSES.items():
        public += filter(inspect.isfunction, (getattr(getattr(parcelle, name), each) for each in members))
    for each in public:
        described = re.findall(r"^    (\w+): \S", inspect.getdoc(each), re.MULTILINE)
        assert set(described) == inspect.signature(each).parameters.keys() - {"self"}, each


@pytest.mark.parametrize(
    "page", ["README.md", *(str(each.relative_to(ROOT)) for each in sorted(ROOT.glob("docs/**/*.md")))]
)
def test_every_command_in_the_manual_parses(page):
    for _, text, _ in blocks(page):
        for command in re.findall(r"(?:^parcelle |python jobs/)(.+)", text.replace("\\\n", ""), re.MULTILINE):
            command = command.replace("…", "0")  # For a list of numbers that is cut short.
            words = shlex.split(re.sub(r"^(\w+)\.py", r"\1", command), comments=True)
            assert all("=" in word for word in build_parser().parse_known_args(spread_corpora(words))[1]), (
                command
            )
