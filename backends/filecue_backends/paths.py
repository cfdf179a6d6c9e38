"""Comparing absolute paths, and the places that must not be read."""

import hashlib
import os
import re
from collections.abc import Iterable
from typing import NamedTuple

# Names of filecue's own files in other people's folders. No pattern matches them.
PRIVATE_PREFIX = ".filecue-"


def within(path: str, folder: str) -> bool:
    return path.startswith(folder) and (len(path) == len(folder) or path[len(folder)] == "/" or folder == "/")


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder != "/" else "/" + name


def split(path: str) -> tuple[str, str]:
    folder, _, name = path.rpartition("/")
    return folder or "/", name


def fit_name(stem: str, ending: str) -> str:
    """`stem` and `ending` as one file name, with the stem cut to keep it within 255 bytes."""
    while stem and len(os.fsencode(stem + ending)) > 255:
        stem = stem[:-1]
    return stem + ending


def second_name(name: str, tag: str) -> str:
    """For a file whose name is taken: the tag goes before the extension."""
    stem, suffix = os.path.splitext(name)
    return fit_name(stem, f".{tag}{suffix[:40]}")


def tag_of(text: str) -> str:
    """A piece of a name that stands for any text."""
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]


class Excluded(NamedTuple):
    """Real paths that are treated as if they were not there."""

    folders: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    alike: tuple[tuple[str, str], ...] = ()  # Each is a folder, and a regular expression for names in it.

    def excludes(self, real: str) -> bool:
        if real in self.files or any(within(real, folder) for folder in self.folders):
            return True
        below = ((real.removeprefix(folder), regex) for folder, regex in self.alike if within(real, folder))
        return any(re.fullmatch(regex, rest.lstrip("/").partition("/")[0]) for rest, regex in below)

    def has_any_in(self, real: str) -> bool:
        """Whether it excludes that folder, or anything below it."""
        places = (*self.files, *self.folders, *(folder for folder, _ in self.alike))
        return self.excludes(real) or any(within(place, real) for place in places)

    def children_of(self, real_folder: str, among: Iterable[str]) -> set[str]:
        """The names that it excludes in a folder which it does not exclude as a whole."""
        names = {name for folder, name in map(split, (*self.files, *self.folders)) if folder == real_folder}
        for regex in (regex for folder, regex in self.alike if folder == real_folder):
            names.update(filter(re.compile(regex).fullmatch, among))
        return names

    def names_in(self, real_folder: str) -> set[str]:
        return {name for folder, name in map(split, self.files) if folder == real_folder}
