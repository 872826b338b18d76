"""The manual's lists for saved programs are those that the loader goes by."""

import collections
from pathlib import Path

import numpy as np
import pytest

from anfray.saved import names, operations

PAGES = sorted(Path(__file__).parents[2].glob("docs/reference/saved-*.md"))


def row(title, words):
    return f"| {title} | {', '.join(f'`{word}`' for word in words)} |\n"


def library_rows():
    owners = {"ndarray": "Arrays", "ufunc": "Ufuncs", "generator": "Random generators", "list": "Growing lists"}
    owners |= {"random.Random": "The standard library's generator", "deque": "Deques", "dict": "Dicts", "set": "Sets"}
    functions = [row(f"`{module}`", words.split()) for module, words in names.FUNCTIONS.items()]
    return functions + [row(f"{owners[group]} (`{group}`)", words.split()) for group, words in names.METHODS.items()]


def name_rows():
    tables = {"Classes": names.structures(), "Text functions": names.TEXT, "Effects": names.EFFECTS}
    return [row(title, table) for title, table in (tables | {"Other library calls": names.OF_THE_LANGUAGE}).items()]


def operation_rows():
    groups = collections.defaultdict(list)
    for name, op in sorted(operations.SAVED.items()):
        groups[", ".join(f"`{each}`" for each in (*op.signature.attributes, *op.signature.optional)) or "None"].append(
            name
        )
    return [row(attributes, members) for attributes, members in groups.items()]


@pytest.mark.parametrize("rows", [library_rows, name_rows, operation_rows])
def test_the_page_is_current(rows):
    table = "".join(rows())
    assert f"|---|---|\n{table}\n" in "\n".join([*map(Path.read_text, PAGES), ""]), (
        f"the page needs this table:\n{table}"
    )


def test_every_listed_name_exists():
    for module, words in names.FUNCTIONS.items():
        for word in words.split():
            function = names.library_function(f"{module}.{word}")
            assert names.library_function(names.library_name(function)) is function
    classes = {"ndarray": [np.ndarray]} | {group: [cls] for group, cls in names.OWNERS.items()}
    for group, words in names.METHODS.items():
        owners = classes.get(group, [np.random.Generator, np.random.RandomState])
        assert [word for word in words.split() if not any(hasattr(owner, word) for owner in owners)] == []
