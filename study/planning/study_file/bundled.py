"""Finds a study file by its path, or by name among the studies that ship with the package."""

from pathlib import Path

from study.core.errors import InputError, suggest

_PACKAGE = Path(__file__).parents[2]
# The wheel holds them inside the package, and a checkout beside it.
_FOLDERS = (_PACKAGE / "search_spaces", _PACKAGE.parent / "search_spaces")


def bundled_studies() -> dict[str, Path]:
    """Returns the path of each bundled study, by name."""
    folder = next(folder for folder in _FOLDERS if folder.is_dir())
    return dict(sorted((path.stem, path) for path in folder.glob("*.yaml")))


def summary(path: Path) -> str:
    """Returns the comment on a bundled study's first line."""
    return path.read_text(encoding="utf-8").splitlines()[0].removeprefix("# ")


def find_study(study: str | Path) -> tuple[Path, str]:
    """Returns the file that `study` refers to, and the name that messages use for it."""
    bundled, path = bundled_studies(), Path(study).expanduser()
    if path.exists() and not path.is_dir():
        return path, str(study)
    if str(study) in bundled:
        return bundled[str(study)], bundled[str(study)].name
    candidates = [*bundled, *(str(file) for file in sorted(path.parent.glob("*.y*ml")))]
    hint = suggest(study, candidates)
    raise InputError(f"{study} is neither a file nor a bundled study. {hint}")
