"""The code blocks of a page of the manual, run as a reader would run them."""

import re
import shlex
from pathlib import Path

from parcelle.cli.main import main

ROOT = Path(__file__).resolve().parents[2]


def blocks(page):
    """Each block's language and text, with the prose before it."""
    found = re.findall(r"(.*?)^```(\w*)\n(.*?)^```$", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
    return [(language, text, prose) for prose, language, text in found]


def follow(page_blocks, added=None):
    """Run the blocks in the working directory. `added` has further arguments for some commands."""
    names = {}
    for language, text, prose in page_blocks:
        if language == "python":
            exec(text, names)
        elif language == "yaml":
            Path(re.search(r"Save this as `(.+)`", prose)[1]).write_text(text)
        else:
            assert language == "sh"
            for program, *words in map(shlex.split, text.splitlines()):
                assert program == "parcelle"
                assert main([*words, *(added or {}).get(words[0], ())]) == 0, words
    return names
