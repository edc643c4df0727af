"""A user's methods whose score shows which version of their files has trained them."""

from study import api

DATA = "{kind: domain_shift, domains: 3, samples: 100, classes: 2}"
CLASS = """
from study.plugins import builtin
{head}

class Mine(builtin("erm")):
    def loss(self, batch):
        {body}
        terms = super().loss(batch)
        return terms | {{"value": terms["loss"] * 0 + value}}

    def encode(self, x, domains):
        {body}
        return super().encode(x, domains) * 0 + value
"""
FUNCTION = """
import torch
{head}

def Mine(data, report, steps=0, checkpoints=0, width=0):
    {body}
    report(torch.nn.Linear(data.features, data.outputs), value=value)
"""
WAYS = {
    "the file itself": ("m.py", "", "value = 1", "m.py"),
    "a module": ("m.py", "import helper", "value = helper.VALUE", "helper.py"),
    "a module imported late": ("m.py", "", "from helper import VALUE as value", "helper.py"),
    "a module imported by name": (
        *("m.py", "import importlib"),
        *("value = importlib.import_module('hel' + 'per').VALUE", "helper.py"),
    ),
    "a namesake of an installed module": ("m.py", "import rich", "value = rich.VALUE", "rich.py"),
    "a sibling in a package": (
        "pkg.m",
        "from . import helper",
        "value = helper.VALUE",
        "pkg/helper.py",
    ),
    "a helper on sys.path": (
        "m.py",
        "import sys, pathlib; sys.path.insert(0, str(pathlib.Path(__file__).parents[1] / 'lib'))",
        *("import helper; value = helper.VALUE", "../lib/helper.py"),
    ),
    "a relative sys.path": (
        *("m.py", "import sys; sys.path.append('../lib'); import helper"),
        *("value = helper.VALUE", "../lib/helper.py"),
    ),
    "a file beside it": (
        *("m.py", "from pathlib import Path"),
        *("value = int(Path(__file__).with_name('v.txt').read_text()[-1])", "v.txt"),
    ),
    "a relative file": ("m.py", "", "value = int(open('conf/v.txt').read()[-1])", "conf/v.txt"),
    "a file that it looks for": (
        *("m.py", "import os"),
        *("value = int(open('v.txt').read()[-1]) if os.path.exists('v.txt') else 0", "v.txt"),
    ),
    "an absolute file": ("m.py", "", "value = int(open('HERE/../v.txt').read()[-1])", "../v.txt"),
    "a file read on import": ("m.py", "V = int(open('v.txt').read()[-1])", "value = V", "v.txt"),
    "a file opened by os.open": (
        *("m.py", "import os"),
        *("value = int(os.read(os.open(__file__[:-4] + 'v.txt', 0), 99).decode()[-1])", "v.txt"),
    ),
}
"""Each has the kind's module, the code's head, a line that sets `value`, and the file to edit."""
CLASS_WAYS = (
    "a module imported late",
    "a sibling in a package",
    "a helper on sys.path",
    "a relative file",
)


class Project:
    """A folder with a study file, and a method that gets its `value` in one of the `WAYS`."""

    def __init__(self, folder, way="a module", template=CLASS):
        self.folder, self.study = folder, folder / "s.yaml"
        where, head, body, self.edited = WAYS[way]
        self.kind = f"{where}:Mine"
        code = template.format(head=head, body=body.replace("HERE", str(folder)))
        if way != "the file itself":
            self.write(self.edited, "VALUE = 1")
        self.write(where if where.endswith(".py") else where.replace(".", "/") + ".py", code)
        self.list(Mine=self.kind)

    def write(self, name, text):
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def edit(self, old, new):
        """The file keeps its size, so that cached bytecode would pass for it."""
        text = (self.folder / self.edited).read_text()
        self.write(
            self.edited,
            text.replace(f"VALUE = {old}", f"VALUE = {new}").replace(
                f"value = {old}", f"value = {new}"
            ),
        )

    def list(self, **kinds):
        small = "steps: 2, checkpoints: 1, width: 4"
        rows = "".join(f'\n  {label}: {{kind: "{kinds[label]}", {small}}}' for label in kinds)
        self.write("s.yaml", f"seeds: 1\ndata: {DATA}\nmethods:{rows}\n")


def values(workspace, name="s"):
    """By label, the `value` that its runs were trained with."""
    runs = api.runs(name, dir=workspace.root)
    assert set(runs.status) == {"finished"}, list(runs.note)
    return dict(zip(runs.label, runs.value, strict=True))


def versions(workspace):
    return [version.kind for version in api.status("s", dir=workspace.root).versions]
