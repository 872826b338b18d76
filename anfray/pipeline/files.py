"""Finding files by the paths that people write, and reading text as their editors save it."""

from __future__ import annotations

import glob
import os
import re
import unicodedata
from pathlib import Path
from typing import NamedTuple

from bs4.dammit import UnicodeDammit

from anfray.api.errors import Refusal
from anfray.pipeline.problems import PipelineError, Place, nearest


def resolve(written: str, folder: Path) -> Path:
    """The path that `written` means in a pipeline that lies in `folder`."""

    def variable(match: re.Match[str]) -> str:
        if not (value := os.environ.get(match[1])):
            raise Refusal(f"the environment variable {match[1]!r} is not set", f"`export {match[1]}=...` first.")
        return value

    if re.search(r"[\x00-\x1f]", written):
        raise Refusal(f"the path {written!r} has a control character", "/ between folders, or single quotes.")
    path = os.path.expanduser(re.sub(r"\$\{([^}]*)\}", variable, written.replace("\\", "/")))
    # macOS stores an accent apart from its letter, and keyboards type the two as one.
    spellings = [folder / path, *(folder / unicodedata.normalize(form, path) for form in ("NFC", "NFD"))]
    return next(filter(os.path.exists, spellings), spellings[0])


def matching(written: str, folder: Path) -> list[Path]:
    """The paths that a pattern matches. The letter case of its suffix does not count, as on Windows and macOS."""
    if os.path.exists(path := resolve(written, folder)):
        return [path]
    pattern = str(resolve(written, Path()))
    pattern = re.sub(r"(?<=\.)[A-Za-z0-9]+$", lambda end: "".join(f"[{c.lower()}{c.upper()}]" for c in end[0]), pattern)
    spellings = {unicodedata.normalize(form, pattern) for form in ("NFC", "NFD")}
    found = {folder / name for each in spellings for name in glob.glob(each, root_dir=folder, recursive=True)}
    if not found:
        advice = "checking the pattern. Those in a pipeline, and in --set, start from the pipeline's folder."
        raise Refusal(f"no file matches {str(path)!r}", advice)
    return sorted(found, key=str)


def is_store(path: Path) -> bool:
    """Whether it names a data file that is really a folder."""
    return path.suffix.lower() == ".zarr"


def require_file(path: Path) -> Path:
    if os.path.isfile(path) or (is_store(path) and os.path.isdir(path)):
        return path
    if os.path.exists(path):
        raise Refusal(f"{str(path)!r} is not a regular file", "the path of a file.")
    neighbours = os.listdir(path.parent) if os.path.isdir(path.parent) and os.access(path.parent, os.R_OK) else []
    if match := nearest(path.name, neighbours):
        advice = f"{match!r}, if that is what you meant."
    else:
        advice = "checking the path. Those in a pipeline, and in --set, start from the pipeline's folder."
    raise Refusal(f"there is no file {str(path)!r}", advice)


class TextFile(NamedTuple):
    name: str
    lines: list[str]

    def __str__(self) -> str:
        return "\n".join(self.lines)

    def place(self, line: int) -> Place:
        line = min(line, len(self.lines))
        return Place(self.name, line, self.lines[line - 1])


def read_text(path: Path, limit: int, too_large: str, *, any_encoding: bool = False) -> TextFile:
    """`too_large` is the advice for a file over `limit` bytes. `any_encoding` suits files whose words do not matter."""
    try:
        if (size := path.stat().st_size) > limit:
            problem = f"the file has {size:,} bytes, and the limit is {limit:,}"
            raise PipelineError(problem, too_large, Place(str(path)))
        data = path.read_bytes()
    except OSError as error:
        problem = f"cannot read it: {error.strerror}"
        raise PipelineError(problem, "checking its permissions.", Place(str(path))) from None
    decoded = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])  # Unless a byte-order mark names another.
    text = decoded.unicode_markup or ""
    if not (any_encoding or (decoded.original_encoding or "").startswith("utf")):
        lines = data.split(b"\n")
        place = Place(str(path), next(n for n, line in enumerate(lines, 1) if not line.isascii() or n == len(lines)))
        raise PipelineError("this line is not UTF-8 text", "saving it as UTF-8.", place)
    if "\0" in text:
        problem = "this is a binary file, or UTF-16 without its byte-order mark"
        raise PipelineError(problem, "saving it as UTF-8 text.", Place(str(path), 1))
    # Tools that add a byte-order mark may add a second, and old ones end a file with Ctrl-Z.
    return TextFile(str(path), re.split(r"\r*\n|\r", text.lstrip("\ufeff").removesuffix("\x1a")))
