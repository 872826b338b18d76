"""Every command and code sample of the README and the manual runs, as its page shows it.

A page runs in a copy of configs/ and examples/. First its files are written, then its Python blocks run as one script,
which is given `af` and `np`, and then the commands of its `sh` and `console` blocks. A comment on the line above a
block changes that:

    <!-- file: PATH -->     the block is written to that file
    <!-- not run: WHY -->   the block is left out

A block inside a comment is found like any other, which hides a sample's setup from readers.
"""

import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(
    r"^(?: *<!-- (?:file: (?P<file>.+?)|not run: (?P<excuse>.+?)) -->\n+)?"
    r" *```(?P<language>\w*)\n(?P<text>(?:.*\n)*?) *```$",
    re.MULTILINE,
)


class Samples(NamedTuple):
    files: dict[str, str]
    script: str  # Each line has the number that it has on the page.
    commands: list[str]


def samples_of(page):
    files, script, commands = {}, "", []
    for block in BLOCK.finditer(page):
        text = textwrap.dedent(block["text"])
        if block["file"]:
            files[block["file"]] = text
        elif block["excuse"]:
            continue
        elif block["language"] == "python":
            script += "\n" * (page.count("\n", 0, block.start("text")) - script.count("\n")) + text
        elif block["language"] == "console":
            commands += re.findall(r"^\$ (.*)", text.replace("\\\n", ""), re.MULTILINE)
        elif block["language"] in ("sh", "bash", "shell"):
            commands += re.findall(r"^[^#\n].*", text.replace("\\\n", ""), re.MULTILINE)
    return Samples(files, script and "import anfray as af, numpy as np" + script, commands)


PATHS = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
CHANGELOG = ROOT / "CHANGELOG.md"
PAGES = {str(path.relative_to(ROOT)): samples_of(path.read_text()) for path in PATHS}


def succeed(command, folder):
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"{command[-1]}\n{done.stdout}{done.stderr}"


@pytest.mark.parametrize("page", [page for page, samples in PAGES.items() if any(samples)])
def test_samples_run(page, tmp_path):
    files, script, commands = PAGES[page]
    for folder in ("configs", "examples"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("out"))
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    if script:
        (tmp_path / "page.py").write_text(script)
        succeed([sys.executable, "page.py"], tmp_path)
    for command in commands:
        if command.startswith("make "):  # Each target has a test of its own, or is this suite.
            succeed(["bash", "-c", command.replace("make", "make --dry-run", 1)], ROOT)
        elif not command.startswith("pip install "):  # Those are in test_install.py.
            succeed(["bash", "-e", "-o", "pipefail", "-c", command], tmp_path)


def anchors_of(path):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", path.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    broken = []
    for path in (*PATHS, CHANGELOG):
        prose = re.sub(r"`[^`]*`", "", BLOCK.sub("", path.read_text()))
        for file, anchor in re.findall(r"\]\((?!\w+:)([^#)]*)#?([^)]*)\)", prose):
            target = path.parent / file if file else path
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{path.name}: {file}#{anchor}")
    assert not broken
    assert not [path.name for path in PATHS[1:] if f"({path.relative_to(ROOT)})" not in PATHS[0].read_text()]


def test_users_pages_keep_the_compilers_words_out():
    for path in PATHS:
        if path.parent.name != "internals" and path.name != "glossary.md":
            assert not re.findall(r"\bExternals?\b|\bUnits?\b|flavor", path.read_text()), path


def test_each_kind_of_block_is_found():
    page = """\
        # A page
        <!--
        ```python
        hidden = 1
        ```
        -->
        <!-- not run: a fragment -->
        ```python
        return
        ```
        <!-- file: a/b.yaml -->
        ```yaml
        version: 1
        ```
        1. In a list:
           ```console
           $ first \\
             --more
           its output
           ```
        ```sh
        # A comment.
        second
        ```
        ```python
        shown = hidden
        ```
        """
    files, script, commands = samples_of(textwrap.dedent(page))
    assert files == {"a/b.yaml": "version: 1\n"}
    assert commands == ["first   --more", "second"]
    lines = {number: line for number, line in enumerate(script.splitlines(), 1) if line}
    assert lines == {1: "import anfray as af, numpy as np", 4: "hidden = 1", 26: "shown = hidden"}
