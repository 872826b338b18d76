"""However many guesses are wrong, a function is translated only a few times."""

import importlib.util

import pytest

import anfray as af
from anfray.frontend import translate

COUNT = 20
EACH = {
    "growing lists": ("    x{0} = []\n    for i in range(n):\n        x{0}.append(i + {0})\n", "sum(x{0})"),
    "lists that grow in one loop": ("    x{0} = []\n", "len(x{0})"),
    "recursive functions": ("    def x{0}(k):\n        return {0} if k < 1 else 1 + x{0}(k - 1)\n", "x{0}(n)"),
    "lazy generators": ("    y{0} = n + {0}\n    x{0} = (y{0} * i for i in range(n))\n", "sum(x{0})"),
    "arguments that must be known": ("    x{0} = (1,) * sizes[{0}]\n", "len(x{0})"),
}


@pytest.mark.parametrize("kind", EACH)
def test_wrong_guesses_are_found_together(kind, tmp_path, monkeypatch):
    statements, results = ([part.format(number) for number in range(COUNT)] for part in EACH[kind])
    if kind == "lists that grow in one loop":
        statements += ["    for i in range(n):\n", *(f"        x{number}.append(i)\n" for number in range(COUNT))]
    (tmp_path / "guessed.py").write_text(f"def f(n, sizes):\n{''.join(statements)}    return {', '.join(results)}\n")
    spec = importlib.util.spec_from_file_location("guessed", tmp_path / "guessed.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    translations, begin = [], translate._Translator.translate
    monkeypatch.setattr(translate._Translator, "translate", lambda self: translations.append(1) or begin(self))

    args = 70, tuple(range(COUNT))
    assert af.jit(module.f, backend="reference")(*args) == module.f(*args)
    assert 1 < len(translations) <= 4
