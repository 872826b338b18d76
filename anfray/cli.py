"""The `anfray` command. Results go to standard output; progress and errors go to standard error."""

from __future__ import annotations

import itertools
import json
import os
import signal
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, redirect_stdout
from enum import IntEnum
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from anfray.api.errors import CompileError, DeviceError, Refusal
from anfray.api.targets import KINDS, Target
from anfray.atomic import replacing
from anfray.backends import open_device
from anfray.backends.cpu.cores import available_cores
from anfray.pipeline.problems import PipelineError, Place, RunError

if TYPE_CHECKING:
    from anfray.observe.trace import Trace
    from anfray.pipeline.pipeline import Pipeline


class Exit(IntEnum):
    FAILED = 1
    INVALID = 2  # Typer's own, for a wrong command line.
    REFUSED = 3
    NO_DEVICE = 4
    INTERRUPTED = 128 + signal.SIGINT
    TERMINATED = 128 + signal.SIGTERM


app = typer.Typer(
    help="Compile plain Python and NumPy, and run it on CPUs, GPUs and Ray clusters.",
    epilog="Exit codes: 0 success; 1 the program raised, or an output could not be written; 2 a mistake in the "
    "command, the pipeline or an input; 3 code that cannot be compiled; 4 a missing or lost device; "
    "130 interrupted; 143 terminated.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _from_home(path: Path | None) -> Path | None:
    """No shell expands the ~ of a cluster job's arguments, nor that of `--output-dir=~/out`."""
    return path and Path(os.path.expanduser(path))


_path_option = partial(typer.Option, callback=_from_home)
File = Annotated[
    Path, typer.Argument(metavar="FILE", help="The pipeline, in YAML.", readable=False, callback=_from_home)
]
Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="NAME=VALUE",
        help="Change an input (tol=1e-6, a=other.npy) or a dotted key (outputs.x=x.npy). May be repeated.",
    ),
]
Ray = Annotated[
    str | None,
    typer.Option("--ray", metavar="ADDRESS", help="HOST:PORT or auto joins Ray, local starts it, none does without."),
]
OutputDir = Annotated[
    Path | None,
    _path_option("--output-dir", metavar="DIR", help="Where outputs' paths start, instead of the pipeline's folder."),
]
ProfileFile = Annotated[
    Path | None, _path_option("--profile", metavar="FILE.html", help="Write a page with the time that each line took.")
]
TraceFile = Annotated[
    Path | None,
    _path_option("--trace", metavar="FILE.json", help="Write a timeline for Perfetto, with a lane for each device."),
]
PageFile = Annotated[
    Path | None,
    _path_option("--html", metavar="FILE.html", help="Write the plan as one page, with the graph of its segments."),
]
ProgramFile = Annotated[
    Path | None,
    _path_option("--output", "-o", metavar="FILE.anfray", help="By default beside the pipeline, under its name."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object; the program's prints go to stderr.")]


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"anfray {version('anfray')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", help="Show the version.", callback=_show_version)] = False,
) -> None:
    pass


@app.command()
def run(
    file: File,
    settings: Settings = None,
    ray: Ray = None,
    output_dir: OutputDir = None,
    trace_file: TraceFile = None,
    profile_file: ProfileFile = None,
    as_json: AsJson = False,
) -> None:
    """Run a pipeline and write its outputs. With `runtime.checkpoints`, a run that was cut short resumes."""
    from anfray.observe.progress import Progress
    from anfray.observe.trace import Trace

    progress, trace = Progress(), Trace(f"anfray run {file}")

    @contextmanager
    def step(title: str) -> Iterator[None]:
        with progress.step(title), trace.step(title):
            yield

    with _reporting_errors(as_json), _stdout_to_stderr() if as_json else nullcontext(), ExitStack() as stack:
        if profile_file is not None:
            from anfray.driver.settings import PROFILE_ALL

            stack.callback(PROFILE_ALL.reset, PROFILE_ALL.set(True))
        with step(f"Reading {file}"):
            pipeline = _read(file, settings, ray, output_dir)
            _claim(pipeline, trace_file, "--trace")
            _claim(pipeline, profile_file, "--profile")
        if pipeline.can_plan:  # Mistakes in the code then show before Ray starts.
            with step("Compiling"):
                pipeline.plan()
        if trace_file is not None:
            stack.callback(_write_trace, trace, trace_file)  # A run that fails or is stopped has a timeline too.
        with step("Starting Ray") if pipeline.uses_ray else nullcontext():
            runtime = stack.enter_context(pipeline.runtime())
        runtime._subscribe(progress)
        runtime._subscribe(trace, spans=trace_file is not None)
        with step("Running"), _profiling(pipeline, file, profile_file) if profile_file else nullcontext():
            start = time.perf_counter()
            values = pipeline.run(runtime)
            seconds = time.perf_counter() - start
        stats = runtime.stats()

    if as_json:
        outputs: dict[str, Any] = {output.name: {"file": str(output.path.absolute())} for output in pipeline.outputs}
        for output in pipeline.outputs:
            if output.template is not None:
                outputs[output.name]["files"] = [str(path.absolute()) for path in values[output.name]]
        print(json.dumps({"ok": True, "outputs": outputs, "seconds": seconds, "stats": stats}))
        return
    for output in pipeline.outputs:
        print(output.summary(values[output.name]))
    if stats["transfers"]:
        print(f"Transfers: {stats['transfers']:,}, of {stats['bytes_moved']:,} bytes in all")
    for key, value in stats.items():
        if key.endswith(".simulated_seconds"):
            print(f"Simulated time on {key.partition('.')[0]}, a simulator: {value * 1e3:.3f} ms")


@app.command()
def check(file: File, settings: Settings = None) -> None:
    """Read a pipeline and its inputs and compile it, without running it or starting Ray."""
    with _reporting_errors():
        pipeline = _read(file, settings)
        devices = sorted({segment.device for segment in pipeline.check().segments})
        print(f"{file} is valid. Stages, in order: {', '.join(stage.name for stage in pipeline.stages)}.", end="")
        print(f" Devices: {', '.join(devices)}." if devices else "")


@app.command()
def explain(file: File, settings: Settings = None, page: PageFile = None) -> None:
    """Show each line's device, the transfers and the sunk regions, without running or starting Ray."""
    with _reporting_errors():
        pipeline = _read(file, settings)
        _claim(pipeline, page, "--html")
        plan = pipeline.plan()
        if page is None:
            print(plan)
            return
        with _writing(page, "--html"), replacing(page) as stream:
            stream.write(plan._page(file.name).encode())
        print(f"The plan is in {page}")


@app.command("compile")
def compile_(file: File, settings: Settings = None, output: ProgramFile = None) -> None:
    """Save a pipeline's stages as one program, which af.load and other pipelines run without the source."""
    with _reporting_errors():
        from anfray.pipeline.functions import SAVED_SUFFIX, is_saved_program

        pipeline = _read(file, settings)
        output = output or file.with_suffix(SAVED_SUFFIX)
        if not is_saved_program(str(output)):
            problem = f"the name of a saved program ends in {SAVED_SUFFIX}"
            raise PipelineError(problem, f"-o {output.stem}{SAVED_SUFFIX}.", Place("--output"))
        _claim(pipeline, output, "--output")
        with _writing(output, "--output"):
            pipeline.save(output)
        results = ", ".join(each.name for each in pipeline.outputs)
        print(f"{output} takes ({', '.join(pipeline.inputs)}) and returns ({results}).")


@app.command()
def devices() -> None:
    """List the devices of this machine."""
    for kind in KINDS.values():
        if kind.is_host:
            print(f"{kind.name:8}{available_cores()} cores, which several {kind.name} devices share")
        elif kind.is_simulated:
            print(f"{kind.name:8}a simulator, which runs on the CPU")
        else:
            _list_cards(kind.name)


def _list_cards(kind: str) -> None:
    for card in itertools.count():
        try:
            open_device("native", Target(kind, card)).close()
        except DeviceError as error:
            if not card:
                print(f"{kind:8}none: {' '.join(str(error).split())}")
            return
        print(f"{f'{kind}:{card}':8}ready")


def _read(file: Path, settings: list[str] | None, ray: str | None = None, output_dir: Path | None = None) -> Pipeline:
    from anfray.pipeline.pipeline import Pipeline

    return Pipeline(file, settings or (), ray, output_dir)


def _claim(pipeline: Pipeline, path: Path | None, option: str) -> None:
    from anfray.pipeline.data.outputs import check_writable

    try:
        if path is not None:
            check_writable(path)
            pipeline.claim(path, option)
    except Refusal as refusal:
        raise PipelineError(refusal.problem, refusal.advice, Place(option)) from None


@contextmanager
def _writing(path: Path, option: str) -> Iterator[None]:
    from anfray.pipeline.data.outputs import CHECK_THE_DISK, OutputError

    try:
        yield
    except OSError as error:
        problem = f"cannot write {str(path)!r}: {error.strerror or error}"
        raise OutputError(problem, CHECK_THE_DISK, Place(option)) from None


@contextmanager
def _profiling(pipeline: Pipeline, file: Path, path: Path) -> Iterator[None]:
    """A run that fails or is stopped has a profile too."""
    from anfray.api.errors import Location
    from anfray.observe.profile import Recording

    plan = pipeline.plan() if pipeline.can_plan else None
    recording = Recording(None)
    try:
        with recording:
            yield
    finally:
        profile = recording.profile(Location("", 0, str(file)), plan)
        with _writing(path, "--profile"), replacing(path) as stream:
            stream.write(profile.html.encode())
        print(*(f"{cause}." for cause in profile.causes), f"The profile is in {path}", sep="\n", file=sys.stderr)


def _write_trace(trace: Trace, path: Path) -> None:
    with _writing(path, "--trace"), replacing(path) as stream:
        trace.write(stream)
    cut = f", without the last {trace.left_out:,} segments" if trace.left_out else ""
    print(f"The timeline is in {path}{cut}. Open it at https://ui.perfetto.dev", file=sys.stderr)


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """By descriptor too, for native libraries and child processes."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


class _Terminated(KeyboardInterrupt):
    """SIGTERM ends a run as Ctrl-C does, so that Ray is stopped and no draft of an output is left."""


def _terminate(*_: object) -> NoReturn:
    raise _Terminated


@contextmanager
def _reporting_errors(as_json: bool = False) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise  # The reader has gone, as `head` does. Typer ends quietly.
    except (Exception, KeyboardInterrupt) as error:
        code, message, place = _diagnose(error)
        print(message, file=sys.stderr)
        if as_json:
            where = {"file": place and place.source, "line": place and place.line}
            print(json.dumps({"ok": False, "error": {"message": message, **where}}))
        raise typer.Exit(code) from None


def _diagnose(error: BaseException) -> tuple[Exit, str, Place | None]:
    if isinstance(error, KeyboardInterrupt):
        return Exit.TERMINATED if isinstance(error, _Terminated) else Exit.INTERRUPTED, "Stopped.", None
    message = "\n".join([str(error), *getattr(error, "__notes__", ())])
    if isinstance(error, PipelineError):
        return Exit.FAILED if isinstance(error, RunError) else Exit.INVALID, message, error.place
    if isinstance(error, CompileError):
        return Exit.REFUSED, message, Place(error.filename, error.lineno)
    if isinstance(error, DeviceError):
        return Exit.NO_DEVICE, message, None
    # The program's own exception shows the user's frames. One that has none is anfray's fault, and shows all.
    report = traceback.TracebackException.from_exception(error)
    not_users = str(Path(__file__).parent) + os.sep, contextmanager.__code__.co_filename
    frames = [frame for frame in report.stack if not frame.filename.startswith(not_users)]
    report.stack[:] = frames or report.stack
    place = Place(frames[-1].filename, frames[-1].lineno) if frames else None
    return Exit.FAILED, "".join(report.format()).rstrip(), place


def main() -> None:
    signal.signal(signal.SIGTERM, _terminate)
    app(prog_name="anfray")
