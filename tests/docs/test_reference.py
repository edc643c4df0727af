"""The generated reference covers every key, command and flag."""

import re
import runpy
from types import SimpleNamespace

import pytest

from doc_support import ROOT
from study.cli import app
from study.core.settings import Settings
from study.datasets.registry import DATA_KINDS

FOLDER = ROOT / "docs" / "reference"
reference = SimpleNamespace(**runpy.run_path(str(FOLDER / "generate.py")))
KINDS = {**DATA_KINDS, **reference.METHOD_KINDS}
SECTIONS = reference.BLOCKS | {f"`{name}`": settings for name, settings in KINDS.items()}
COMMANDS = [name for name in app if not name.startswith("-")]


def sections(page):
    """The text under each heading, by the heading in lower case."""
    parts = re.split(r"^#+ (.*)\n", page, flags=re.MULTILINE)[1:]
    return {title.lower(): text for title, text in zip(parts[::2], parts[1::2], strict=True)}


def rows(section):
    """The other cells of each row of a table, by the row's key."""
    found = re.findall(r"^\| `(\w+)` \| (.*) \|$", section, re.MULTILINE)
    return {key: cells.split(" | ") for key, cells in found}


@pytest.fixture(scope="module")
def keys():
    return sections(reference.keys_page())


@pytest.fixture(scope="module")
def commands():
    return sections(reference.commands_page())


def test_the_pages_in_the_repository_are_current():
    pages = {"keys.md": reference.keys_page(), "commands.md": reference.commands_page()}
    stale = [name for name, text in pages.items() if (FOLDER / name).read_text("utf-8") != text]
    assert not stale, "Run `make reference`."


def test_every_key_has_a_description():
    missing = {
        f"{settings.__name__}.{key}"
        for settings in SECTIONS.values()
        for key in settings.model_fields
        if not reference.description(settings, key)
    }
    assert not missing, f"Describe these under Attributes: in the docstring: {sorted(missing)}"


@pytest.mark.parametrize("title", SECTIONS)
def test_a_section_and_its_links_hold_exactly_its_keys(keys, title):
    section = keys[title.lower()]
    linked = [keys[group.lower()] for group in re.findall(r"\[([^]]+ keys)\]\(#", section)]
    listed = {key for text in (section, *linked) for key in rows(text)}
    assert listed == set(SECTIONS[title].model_fields)


def test_a_shared_key_stands_once(keys):
    assert [title for title, text in keys.items() if "lr" in rows(text)] == ["training keys"]


def test_a_row_gives_the_values_the_default_in_effect_and_whether_it_stacks(keys):
    training = rows(keys["training keys"])
    values, default, stacks, _ = training["lr"]
    assert (values.split(), stacks) == (["number", ">", "0"], "yes")
    assert default.startswith("depends on the data")
    default, stacks = training["checkpoints"][1:3]
    assert (default.split("; ")[0], stacks) == ("`10`", "no")
    assert "`4` for `erm_ica`" in default.split("; ")
    assert rows(keys["file keys"])["path"][:2] == ["path", "required"]
    assert rows(keys["`search`"])["sampler"][:2] == ["`tpe`, `random`, `qmc`", "`tpe`"]


def test_the_nearest_class_describes_a_key():
    class Base(Settings):
        """A base.

        Attributes:
            kept: A description
                on two lines.
            replaced: The old one.
        """

        kept: int = 0
        replaced: int = 0

    class Child(Base):
        """A child.

        Attributes:
            replaced: The new one.
        """

    assert reference.description(Child, "kept") == "A description on two lines."
    assert reference.description(Child, "replaced") == "The new one."


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_is_there_with_all_its_flags(commands, name):
    arguments = app[name].assemble_argument_collection(default_parameter=app.default_parameter)
    flags = {flag for a in arguments if a.show for flag in a.names if flag[:2] == "--"}
    assert flags <= set(re.findall(r"--[\w-]+", commands[f"study {name}"]))
