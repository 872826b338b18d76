"""Installed outside the checkout, from a wheel or a git URL, anfray runs a pipeline on Ray.

Nothing is downloaded. The new environment gets links to the dependencies that pyproject.toml declares, and to no other.
"""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from prerequisites import need_program

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PIP = sys.executable, "-m", "pip", "--disable-pip-version-check"
OFFLINE = "--no-index", "--no-build-isolation", "--no-cache-dir"


def succeed(*command, folder):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHONPATH", "GIT_"))}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def link_dependencies(requirements, site, extras=()):
    for requirement in map(Requirement, requirements):
        if requirement.marker and not any(requirement.marker.evaluate({"extra": extra}) for extra in ("", *extras)):
            continue
        installed = distribution(requirement.name)
        tops = {file.parts[0] for file in installed.files} - {"..", "__pycache__"}
        new = [top for top in tops if not (site / top).is_symlink()]
        for top in new:
            (site / top).symlink_to(installed.locate_file(top))
        if new or requirement.extras:
            link_dependencies(installed.requires or (), site, requirement.extras)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree's package, committed."""
    folder = tmp_path_factory.mktemp("repository")
    shutil.copytree(ROOT / "anfray", folder / "anfray", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    git = need_program("git"), "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"
    for command in (["init"], ["add", "."], ["commit", "--message", "Add the package"]):
        succeed(*git, *command, folder=folder)
    return folder


@pytest.mark.parametrize(("source", "pipeline"), [("wheel", "cluster"), ("git", "plate")])
@pytest.mark.timeout(400)
def test_installed_copy_runs_a_pipeline_on_ray(repository, tmp_path, source, pipeline):
    venv.create(environment := tmp_path / "environment", symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": environment}))
    link_dependencies(PROJECT["project"]["dependencies"], site)
    if source == "wheel":
        succeed(*PIP, "wheel", *OFFLINE, "--no-deps", repository, folder=tmp_path)
        (package,) = tmp_path.glob("anfray-*-py3-none-any.whl")
    else:
        link_dependencies(PROJECT["build-system"]["requires"], site)
        package = f"git+{repository.as_uri()}"
    succeed(*PIP, "--python", environment / "bin/python", "install", *OFFLINE, package, folder=tmp_path)

    def files(folder):
        found = (path for path in (folder / "anfray").rglob("*") if path.is_file() and path.suffix != ".pyc")
        return {path.relative_to(folder) for path in found}

    assert files(site) == files(repository)

    work = shutil.copytree(ROOT / "configs", tmp_path / "work", ignore=shutil.ignore_patterns("out"))
    command = environment / "bin/anfray", "run", f"{pipeline}.yaml", "--ray", "local", "--json"
    report = json.loads(succeed(*command, folder=work))
    assert report["stats"]["transfers"] > 0
    assert all(os.path.getsize(output["file"]) for output in report["outputs"].values())
