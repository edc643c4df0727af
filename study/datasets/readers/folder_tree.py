"""Lists a folder of images once, at every depth."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from study.datasets.readers.found_images import check_count, is_image, visible_entries


@dataclass
class Folder:
    """A folder and all that it holds.

    Attributes:
        images: The images that lie directly in it.
        other_files: The other files that lie directly in it.
        folders: The subfolders that hold an image at some depth.
        imageless: The other subfolders.
    """

    path: Path
    images: list[str] = field(default_factory=list)
    other_files: list[str] = field(default_factory=list)
    folders: list["Folder"] = field(default_factory=list)
    imageless: list["Folder"] = field(default_factory=list)

    @property
    def name(self) -> str:
        """The last part of its path."""
        return self.path.name

    def all_images(self) -> Iterator[str]:
        """Yield the images at every depth."""
        yield from self.images
        for folder in self.folders:
            yield from folder.all_images()

    def all_other_files(self) -> Iterator[str]:
        """Yield the files that are not images, at every depth."""
        yield from self.other_files
        for folder in self.folders + self.imageless:
            yield from folder.all_other_files()


def read_tree(root: Path) -> Folder:
    """List everything under `root`, sorted by name."""
    count = 0

    def read(path: Path) -> Folder:
        nonlocal count
        folder = Folder(path)
        for entry in visible_entries(path):
            if entry.is_dir():
                inner = read(Path(entry.path))
                (folder.folders if inner.images or inner.folders else folder.imageless).append(
                    inner
                )
            else:
                (folder.images if is_image(entry.name) else folder.other_files).append(entry.path)
        check_count("path", count := count + len(folder.images))
        return folder

    return read(root)


def images_under(folder: Path) -> Iterator[str]:
    """Yield the paths of all images under a folder, at any depth, sorted by name."""
    for entry in visible_entries(folder):
        if entry.is_dir():
            yield from images_under(Path(entry.path))
        elif is_image(entry.name):
            yield str(Path(entry.path))
