"""What a library warns or prints is the caller's: by its filters, on its streams, in order, and at its line."""

import contextlib
import io
import warnings

import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
from faults.nodes import kill

import anfray as af
from calls.support import Output

NEARLY_SINGULAR = np.array([[1, 1], [1, 1 + 3e-16]])


def troubled(a, gaps, log, spins):
    """The first warning comes late, from a device that the second does not depend on."""
    with af.on("CPU", 1):
        slow = 0
        for i in range(spins):
            slow = (slow * 31 + i) % 1009
        x = scipy.linalg.solve(a, np.ones(2) + slow * 0)
    with af.on("CPU", 0):
        y = np.nanmedian(gaps)
        z = np.nanvar(gaps)
    print("step")
    with af.on("CPU", 1):
        log[0] += 1
    return x, y, z


compiled = af.jit(troubled, strict=True)


def observe(function, *filters, spins=1000, calls=1, stream=None):
    """The warnings and prints in order, the class of any warning that is raised, and what was written."""
    log, raised, stream = np.zeros(1), None, stream or io.StringIO()

    def show(message, category, filename, lineno, *_):
        stream.write(f"{category} {filename}:{lineno}: {message}\n")

    with warnings.catch_warnings(), contextlib.redirect_stdout(stream):
        warnings.resetwarnings()
        warnings.showwarning = show
        for each in filters:
            warnings.filterwarnings(**each)
        try:
            for _ in range(calls):
                function(NEARLY_SINGULAR, np.full(2, np.nan), log, spins)
        except Warning as warning:
            raised = type(warning)
    return stream.getvalue().splitlines(), raised, log.tolist()


@pytest.fixture
def warm(rt):
    """Compiling makes Python forget which warnings it has shown."""
    observe(compiled, {"action": "ignore"})


@pytest.mark.parametrize(
    "filters",
    [
        [{"action": "always"}],
        [{"action": "default"}],
        [{"action": "ignore"}],
        [{"action": "error"}],
        [{"action": "always"}, {"action": "error", "message": "All-NaN"}],
        [{"action": "always"}, {"action": "ignore", "category": scipy.linalg.LinAlgWarning}],
        [{"action": "ignore"}, {"action": "always", "module": __name__}],
    ],
    ids=str,
)
def test_warnings_obey_the_callers_filters_and_name_its_lines(warm, filters):
    expected = observe(troubled, *filters, calls=2)
    assert observe(compiled, *filters, calls=2) == expected
    assert expected[1] or expected[2] == [2]


def test_warnings_of_two_devices_keep_the_programs_order(warm):
    lines = observe(compiled, {"action": "always"}, spins=30_000_000)[0]
    assert lines == observe(troubled, {"action": "always"})[0] and len(lines) == 4


def test_a_warning_that_is_raised_has_the_users_line(warm):
    with warnings.catch_warnings(action="error"), pytest.raises(scipy.linalg.LinAlgWarning) as caught:
        compiled(NEARLY_SINGULAR, np.ones(2), np.zeros(1), 1)
    assert "scipy.linalg.solve" in str(caught.traceback[-1].statement)


def test_a_warning_of_a_method_names_the_users_line(rt):
    def shuffle(generator, mean, covariance):
        return generator.multivariate_normal(mean, covariance)

    def lines(function):
        with warnings.catch_warnings(record=True, action="always") as caught:
            function(np.random.default_rng(0), np.zeros(2), np.array([[1.0, 2], [2, 1]]))
        return [(each.category, each.filename, each.lineno) for each in caught]

    assert lines(af.jit(shuffle, strict=True)) == lines(shuffle) != []


def test_what_a_library_prints_goes_to_the_callers_stream_in_order(rt, capsys):
    def report(y):
        print("before")
        with af.on("CPU", 1):
            area = scipy.integrate.romb(y, show=True)
        print("after")
        return area

    function = af.jit(report, strict=True)
    function(np.ones(5))
    capsys.readouterr()
    report(np.arange(5.0))
    expected = capsys.readouterr().out
    function(np.arange(5.0))
    assert capsys.readouterr().out == expected and "Richardson" in expected


def test_a_recovery_repeats_no_warning(cluster):
    recoveries = cluster.stats()["recoveries"]
    found = observe(compiled, {"action": "always"}, stream=Output("step", lambda: kill(cluster, "CPU:1")))
    assert found == observe(troubled, {"action": "always"})
    assert cluster.stats()["recoveries"] == recoveries + 1
