"""Finds the commands in the docs, but for those that need a cluster or a GPU."""

import re
import shlex
from pathlib import Path

import pytest

from study.cli import main

ROOT = Path(__file__).parents[1]
TUTORIAL = [ROOT / "docs" / f"{name}.md" for name in ("study-files", "reports", "extending")]


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)
    return [block for block in found if not block.startswith("# Needs a")]


def commands(*pages):
    lines = (
        "".join(b for page in pages for b in blocks(page, "sh")).replace("\\\n", "").splitlines()
    )
    words = (shlex.split(line, comments=True) for line in lines)
    return [each[1:] for each in words if each and each[0].endswith("study")]


def call(arguments):
    with pytest.raises(SystemExit) as stopped:
        main(arguments)
    assert stopped.value.code == 0, arguments
