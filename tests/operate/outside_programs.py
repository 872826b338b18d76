"""Finding, running and serving the programs that anfray is operated with. `make tools` installs some in .tools."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import yaml
from prerequisites import missing

ROOT = Path(__file__).parents[2]
CHART = ROOT / "helm/anfray"
TOOLS = ROOT / ".tools"


def program(name):
    folders = os.pathsep.join([str(TOOLS / "kubernetes/bin"), os.environ["PATH"], "/usr/sbin"])
    return shutil.which(name, path=folders) or missing(f"the program {name}: see docs/guides/operating.md")


def run(*command, code=0, input="", **options):
    """Its standard output, with its errors too if it is meant to fail."""
    done = subprocess.run(command, input=input, capture_output=True, text=True, check=False, **options)
    assert done.returncode == code, done.stdout[-5000:] + done.stderr[-5000:]
    return done.stdout + done.stderr if code else done.stdout


def helm(*args, values=None, **options):
    if values is None:
        return run(program("helm"), *args, **options)
    return run(program("helm"), *args, "--values=-", input=yaml.safe_dump(values), **options)


def render(values=None):
    """The chart's resources, by kind and name."""
    resources = yaml.safe_load_all(helm("template", "demo", CHART, values=values))
    return {(each["kind"], each["metadata"]["name"]): each for each in resources}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def eventually(check, seconds=90):
    """The first true result of `check`, which may fail to connect meanwhile."""
    deadline, result = time.monotonic() + seconds, None
    while time.monotonic() < deadline:
        try:
            if result := check():
                return result
        except OSError as error:
            result = error
        time.sleep(0.2)
    raise TimeoutError(f"after {seconds} s, still {result!r}")


@contextmanager
def serving(*command, log):
    with open(log, "w") as output:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    try:
        yield process
    except TimeoutError as error:
        error.add_note(f"The end of {log}:\n{Path(log).read_text()[-2000:]}")
        raise
    finally:
        process.kill()
        process.wait()
