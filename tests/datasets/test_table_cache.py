"""A large table is parsed once, and the cache never changes what is read."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from study.datasets.tables import cache, parsing
from study.datasets.tables.table import Table

TEXT = "domain,index,split,u,ward,label\na,0,train,1,p,0\na,1,test,,q,1\nb,2,train,3,p,\n"


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MIN_BYTES", 0)
    (tmp_path / "t.csv").write_text(TEXT)
    return tmp_path / "t.csv"


@pytest.fixture
def parses(monkeypatch):
    calls, read_domains = [], parsing.read_domains
    monkeypatch.setattr(parsing, "read_domains", lambda *a: calls.append(a) or read_domains(*a))
    return calls


def read(path, **settings):
    files = Table(path=path, **settings).read()
    parts = [(d.fingerprint, d.rows, d.columns, d.splits.tolist()) for d in files.values()]
    return list(files), parts, files.cautions


def entries(path):
    return list(path.parent.glob("cache/latent-study/tables/*.npz"))


def test_commands_at_once_and_later_ones_parse_once(path, parses):
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(read, [path] * 4))
    assert results == [read(path, target="b")] * 4
    assert len(parses) == 1


def test_other_content_or_settings_are_parsed_again(path):
    first, stat = read(path), path.stat()
    assert read(path, ignore=["ward"]) != first
    path.write_text(TEXT.replace(",3,", ",4,"))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert read(path) != first


def test_a_file_that_changes_while_it_is_parsed_is_not_stored(path):
    files = Table(path=path).read()
    cache.cached([path], "other", lambda: path.write_text(TEXT * 2) and files)
    assert len(entries(path)) == 1


@pytest.mark.parametrize("damage", [lambda b: b[:-40], lambda b: b.replace(b"\0\0@@", b"\0\0A@")])
def test_a_damaged_entry_is_made_again(path, parses, damage):
    first, (entry,) = read(path), entries(path)
    entry.write_bytes(damage(entry.read_bytes()))
    assert read(path) == read(path) == first
    assert len(parses) == 2


def test_a_cache_that_cannot_be_written_only_warns(path, monkeypatch):
    first = read(path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(path))
    *content, cautions = read(path)
    assert tuple(content) == first[:2] and "XDG_CACHE_HOME" in cautions[-1]


def test_the_oldest_entries_make_room(path, monkeypatch):
    read(path)
    (old,) = entries(path)
    os.utime(old, (0, 0))
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", old.stat().st_size * 1.5)
    read(path, ignore=["ward"])
    assert len(entries(path)) == 1 and not old.exists()


def test_a_later_command_imports_no_parser(path):
    read(path)
    program = (
        "import sys; from study.datasets.tables import cache, table; cache.MIN_BYTES = 0;"
        "from study.datasets import registry; print(*table.Table(path=sys.argv[1]).read());"
        "print(*{'pandas', 'pyarrow', 'scipy'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", program, path]).split() == [b"a", b"b"]
