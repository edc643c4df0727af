"""Finds the commands in the docs, except those that need a cluster or a GPU."""

import re
import shlex
from pathlib import Path

import pytest

from study.cli import main

ROOT = Path(__file__).parents[1]
TUTORIAL = [ROOT / "docs" / f"{name}.md" for name in ("study-files", "reports", "extending")]


def blocks(page, language):
    """Returns a page's code blocks in one language, except those marked `# Needs a ...`."""
    all_blocks = re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)
    return [block for block in all_blocks if not block.startswith("# Needs a")]


def commands(*pages):
    """Returns the arguments of each `study` command in the pages' shell blocks."""
    script = "".join(block for page in pages for block in blocks(page, "sh")).replace("\\\n", "")
    lines = (shlex.split(line, comments=True) for line in script.splitlines())
    return [words[1:] for words in lines if words and words[0].endswith("study")]


def call(arguments):
    """Runs a command in this process, and checks that it succeeds."""
    with pytest.raises(SystemExit) as stopped:
        main(arguments)
    assert stopped.value.code == 0, arguments
