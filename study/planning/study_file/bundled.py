"""The studies that ship with the package."""

from pathlib import Path

from study.core.errors import InputError, suggest

_PACKAGE = Path(__file__).parents[2]
# The wheel holds them inside the package, and a checkout beside it.
_FOLDERS = (_PACKAGE / "search_spaces", _PACKAGE.parent / "search_spaces")


def bundled_studies() -> dict[str, Path]:
    folder = next(folder for folder in _FOLDERS if folder.is_dir())
    return dict(sorted((path.stem, path) for path in folder.glob("*.yaml")))


def summary(path: Path) -> str:
    """The comment on a bundled study's first line."""
    return path.read_text(encoding="utf-8").splitlines()[0].removeprefix("# ")


def find_study(study: str | Path) -> tuple[Path, str]:
    """The file that `study` refers to, and how messages name it."""
    bundled, path = bundled_studies(), Path(study).expanduser()
    if path.exists() and not path.is_dir():
        return path, str(study)
    if str(study) in bundled:
        return bundled[str(study)], bundled[str(study)].name
    nearby = [*bundled, *(str(each) for each in sorted(path.parent.glob("*.y*ml")))]
    raise InputError(f"{study} is neither a file nor a bundled study. {suggest(study, nearby)}")
