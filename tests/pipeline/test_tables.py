"""CSV as people save it gives the clean file's numbers, or a message with the line and the cause."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from anfray.pipeline.data.inputs import read_input
from anfray.pipeline.data.tables import TableKeys, read_table
from anfray.pipeline.files import TextFile
from anfray.pipeline.problems import PipelineError

CLEAN = "1.5,-2,3000.25\n4,0.125,6\n"
NUMBERS = np.array([[1.5, -2, 3000.25], [4, 0.125, 6]])


@pytest.fixture
def read(tmp_path):
    def read(content, dtype=None, **keys):
        path = tmp_path / "données brutes.CSV"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_input(path, dtype, TableKeys(**keys))

    return read


SAME_NUMBERS = {
    "clean": CLEAN,
    "no last newline": CLEAN.rstrip(),
    "mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "UTF-16": ("a\tb\tc\n" + CLEAN.replace(",", "\t")).encode("utf-16"),
    "Windows-1252": ("été,°C,µ\n" + CLEAN).encode("cp1252"),
    "header": "a,b,c\n" + CLEAN,
    "header over two lines": '"width\n(m)",b,c\n' + CLEAN,
    "titles": "Readings, March 2024\nYear,2024\n\na,b,c\n" + CLEAN,
    "padded title, no header": "2024 readings,,\n" + CLEAN,
    "blank rows": "\n1.5,-2,3000.25\n\n  \n4,0.125,6\n\n",
    "comments": "# a b c\n1.5,-2,3000.25\n### later\n4,0.125,6\n",
    "Markdown fence": f"```csv\n{CLEAN}```\n",
    "margins": ",a,b,c,,\n,1.5,-2,3000.25,,\n,4,0.125,6,,\n",
    "trailing commas": "a,b,c\n" + CLEAN.replace("\n", ",\n"),
    "padding": CLEAN.replace(",", " ,\t"),
    "spaces": "  1.5   -2 3000.25\n4 0.125 6e0\n",
    "bars": CLEAN.replace(",", "|"),
    "semicolons": "sep=;\n" + CLEAN.replace(",", ";"),
    "decimal commas": "a;b;c\n1,5;-2;3000,25\n4;0,125;6\n",
    "tabs and decimal commas": "1,5\t-2\t3000,25\n4\t0,125\t6\n",
    "quoted decimal commas": '"1,5",-2,"3000,25"\n4,"0,125",6\n',
    "English thousands": '1.5,-2,"3,000.25"\n4,0.125,6\n',
    "German thousands": "1,5;-2;3.000,25\n4;0,125;6\n",
    "French thousands": "1,5;\N{MINUS SIGN}2;3\N{NO-BREAK SPACE}000,25\n4;,125;+6\n",
}


@pytest.mark.parametrize("form", SAME_NUMBERS)
def test_form_gives_the_clean_numbers(read, form, capsys):
    np.testing.assert_array_equal(read(SAME_NUMBERS[form]), NUMBERS, strict=True)
    assert capsys.readouterr().err == ""


NAN = np.nan


@pytest.mark.parametrize(
    ("content", "line", "keys", "expected"),
    [
        ("lead,zinc\nND,ND\n0.5,1.5\n", 2, {"missing": ("ND",)}, [[NAN, NAN], [0.5, 1.5]]),
        ("a,b\nerr,1.5\nerr,err\n1,2\n", 2, {"missing": ("err",)}, [[NAN, 1.5], [NAN, NAN], [1, 2]]),
        ("a,b\nlow,high\n1,2\n", 2, {"missing": ("low", "high")}, [[NAN, NAN], [1, 2]]),
        ("a,b\n\nbad,bad\n\n1,2\n", 3, {"missing": ("bad",)}, [[NAN, NAN], [1, 2]]),
        ("a b\nbad bad\n1 2\n", 2, {"missing": ("bad",)}, [[NAN, NAN], [1, 2]]),
        ("a,b\nbad,\n1,2\n", 2, {"missing": ("bad", "")}, [[NAN, NAN], [1, 2]]),
        ("bad,bad\n1,2\n", 1, {"missing": ("bad",)}, [[NAN, NAN], [1, 2]]),
        ("<0.1\n2\n", 1, {"missing": ("<0.1",)}, [NAN, 2]),
        ("temp\nbroken\nbroken\n20.5\n", 2, {"missing": ("broken",)}, [NAN, NAN, 20.5]),
        ("air temp\nerror\n20.5\n", 2, {"missing": ("error",)}, [NAN, 20.5]),
        ("a;b\n#NV;1\n2;3\n", 2, {"missing": ("#NV",)}, [[NAN, 1], [2, 3]]),
        ("a;b\n1;2\n#¡VALOR!;3\n", 3, {"missing": ("#¡VALOR!",)}, [[1, 2], [NAN, 3]]),
        ("a,b\n1,2\n,\n3,4\n", 3, {"missing": ("",)}, [[1, 2], [NAN, NAN], [3, 4]]),
        ("a\tb\n\t\n3\t4\n", 2, {"missing": ("",)}, [[NAN, NAN], [3, 4]]),
        ('v\n1\n""\n', 3, {"missing": ("",)}, [1, NAN]),
        ("a,b\n1,2\n,\n3,4\n", 3, {"skip_empty_rows": True}, [[1, 2], [3, 4]]),
        ("a,b\nm,kg\n1,2\n3,4\n", 2, {"header_lines": 2}, [[1, 2], [3, 4]]),
        ("id,2021\n1,2.5\n", 1, {"header_lines": 1}, [1, 2.5]),
        ("0\n1.5\n2.5\n", 1, {"header_lines": 1}, [1.5, 2.5]),
        ("0\n1.5\n2.5\n", 1, {"header_lines": 0}, [0, 1.5, 2.5]),
        ("0,1\n1,2.5\n2,3.5\n", 1, {"header_lines": 1}, [[1, 2.5], [2, 3.5]]),
        ("2021,2022\n1.5,2.5\n4.5,5.5\n", 1, {"header_lines": 1}, [[1.5, 2.5], [4.5, 5.5]]),
        ("# Sales\nBy year;\n2020;2010\n15;25\n", 3, {"header_lines": 3}, [15, 25]),
        ("load\n1,234\n2,500.5\n", 2, {"thousands": ","}, [1234, 2500.5]),
    ],
)
def test_refusal_names_the_key_that_settles_it(read, capsys, content, line, keys, expected):
    with pytest.raises(PipelineError, match=f"`{next(iter(keys))}: ") as raised:
        read(content)
    assert raised.value.place.line == line
    np.testing.assert_array_equal(read(content, **keys), np.array(expected, float), strict=True)
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("content", "line", "read_as", "keys", "expected"),
    [
        ("1,5\n2,7\n", 1, [[1, 5], [2, 7]], {"decimal": ","}, [1.5, 2.7]),
        ("1,5\n2,7\n", 1, [[1, 5], [2, 7]], {"decimal": "."}, [[1, 5], [2, 7]]),
        ("1,234\n12,750\n", 1, [[1, 234], [12, 750]], {"thousands": ","}, [1234, 12750]),
        ("0;1\n5;7\n", 1, [[0, 1], [5, 7]], {"header_lines": 1}, [5, 7]),
        ("400,450,500\n7,1,9\n", 1, [[400, 450, 500], [7, 1, 9]], {"header_lines": 1}, [7, 1, 9]),
        ("Readings, May\na,b\n1,2\n", 1, [1, 2], {"header_lines": 2}, [1, 2]),
        ("Readings\n\ntemp\n1\n", 1, [1], {"header_lines": 3}, [1]),
        ("a,b\n1,2\n,\n,\n", 3, [1, 2], {"skip_empty_rows": True}, [1, 2]),
        ("v\n1\n\n3\n4\n", 3, [1, 3, 4], {"missing": ("",)}, [1, NAN, 3, 4]),
    ],
)
def test_remark_names_the_key_that_settles_it(read, capsys, content, line, read_as, keys, expected):
    np.testing.assert_array_equal(read(content), read_as)
    [remark] = capsys.readouterr().err.splitlines()
    assert f".CSV:{line}: " in remark and f"`{next(iter(keys))}: " in remark
    np.testing.assert_array_equal(read(content, **keys), expected)
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("load\n1.5\n2\n", {}, [1.5, 2.0]),
        ("a,b\n1.5,2\n", {}, [1.5, 2.0]),
        ("sep=;\nload\n7\n", {}, [7.0]),
        ("7\n", {}, [7.0]),
        ("PM 2.5\n7\n", {}, [7.0]),
        ("load\n1 234,5\n17\n", {"decimal": ","}, [1234.5, 17.0]),
        ("1 234\n2 3\n", {"decimal": "."}, [[1.0, 234.0], [2.0, 3.0]]),
        ("0,1\n2,3\n", {}, [[0.0, 1.0], [2.0, 3.0]]),
        ("nan,-inf\n", {}, [np.nan, -np.inf]),
        ("load\n1,5\n2\n", {"decimal": ","}, [1.5, 2.0]),
        ('load\n"1,5"\n2\n', {"decimal": ","}, [1.5, 2.0]),
        ("edges\n1,5\n2,7\n", {"decimal": "."}, [[1.0, 5.0], [2.0, 7.0]]),
        ("1.234;5\n", {"decimal": ","}, [1234.0, 5.0]),
        ("1.234;5\n", {"decimal": "."}, [1.234, 5.0]),
        ("1,234;5\n", {}, [1.234, 5.0]),
        ("9007199254740993,3.0,1e3\n", {"dtype": "int64"}, [2**53 + 1, 3, 1000]),
        ("9007199254740992,1e23,9007199254740993.0\n", {}, [2.0**53, 1e23, 2.0**53]),
        ("2021\n2022\n", {}, [2021.0, 2022.0]),
        ("0,1\n", {"dtype": "bool"}, [False, True]),
        ("0.1\n", {"dtype": "float32"}, np.float32([0.1])),
    ],
)
def test_shape_dtype_and_decimal(read, content, options, expected):
    np.testing.assert_array_equal(read(content, **options), np.asarray(expected), strict=True)


@pytest.mark.parametrize(
    ("content", "options", "line", "cause"),
    [
        ("", {}, 1, "no row of numbers"),
        ("name\nann\nbob\n", {}, 2, "no row of numbers"),
        ("mass\n5kg\n6\n", {}, 2, "'5kg' is not a number"),
        ("a,b\n1,2\n\n3,x\n", {}, 4, "column 2: 'x' is not a number"),
        ("mass\nabout 5.5\n6\n", {}, 2, "'about 5.5' is not a number"),
        ("mass\n5\nabout 6\n", {}, 3, "'about 6' is not a number"),
        ("load\n1 234\n2 500.5\n", {}, 2, "spaces between its thousands"),
        ("load\n1 234,5\n2 500,5\n", {}, 2, "decimal comma"),
        ("1\N{NO-BREAK SPACE}234,5\n2,5\n", {}, 1, "decimal comma"),
        ("load\n1,234.5\n2,500.5\n", {}, 2, "in thousands"),
        ("1,234,567\n2,500,000\n", {}, 1, "in thousands"),
        ("ok\nTRUE\n1\n", {}, 2, "'TRUE' is not a number"),
        ("a,b\n1,2\nEnd of file\n", {}, 3, "'End of file' is not a row"),
        ("1.O\n2.0\n", {}, 1, "'1.O' is not a number"),
        ("l.5,2\n3,4\n", {}, 1, "'l.5' is not a number"),
        ("v\nN/A\n2\n", {}, 2, "'N/A' is not a number"),
        ("#DIV/0!,1\n2,3\n", {}, 1, "not a number"),
        ("a,b\n1,(2)\n", {}, 2, "minus sign"),
        ("a,b\n1,2-\n", {}, 2, "minus sign"),
        ("a,b\n1,\N{FULLWIDTH DIGIT TWO}\n", {}, 2, "ordinary digits"),
        ("a,b\n-,-\n1,2\n", {}, 2, "a row of units"),
        ("a,b\n1,\n3,4\n", {}, 2, "empty"),
        ('v\n1\n""\n3\n', {}, 3, "empty"),
        ("name,v\nann,1\nbob,2\n", {}, 2, "'ann' is not a number"),
        ("a,b\n1,2\na,b\n3,4\n", {}, 3, "'a' is not a number"),
        ("a,b\n1,2\nTotal,2\n", {}, 3, "'Total' is not a number"),
        ("1.5,2,3\n4,5\n", {}, 2, "2 of the 3 columns"),
        ('a,"b\n1,2\n3,4"\n5,6\n', {}, 1, "quote"),
        ("load\n1,5\n2,75\n", {}, 2, "decimal comma"),
        ("1,05\n2,75\n", {}, 1, "decimal comma"),
        ("a,b\n1,5,2,5\n", {}, 1, "has 2 columns, the rows 4"),
        ("1.234;5\n", {}, 1, "thousands separator"),
        ("1,234\t5\n", {}, 1, "thousands separator"),
        ("1.500;2,5\n", {}, 1, "thousands separator"),
        ("1.5;2\n3,5;4\n", {}, 2, "decimal mark"),
        (",a,b\n0,1.5,2\n1,3,4\n", {}, 1, "row numbers"),
        ("0,1\n1.5,2.5\n", {}, 1, "pandas"),
        ("1\n2.5\n", {"dtype": "int64"}, 2, "does not fit in int64"),
        ("1\n256\n", {"dtype": "uint8"}, 2, "does not fit in uint8"),
        ("1e999999999\n", {"dtype": "int8"}, 1, "does not fit"),
        ("id,x\n1,0.5\n-9007199254740993,1\n", {}, 3, "`dtype: int64`"),
        ("16777217\n", {"dtype": "float32"}, 1, "would be rounded"),
        ("1e39\n", {"dtype": "float32"}, 1, "too large"),
        ("1,2".encode("utf-16-le"), {}, 1, "UTF-16"),
    ],
)
def test_doubt_is_refused_at_its_line(read, content, options, line, cause):
    with pytest.raises(PipelineError) as raised:
        read(content, **options)
    assert raised.value.place.line == line
    assert cause in str(raised.value)


@settings(max_examples=400, deadline=None, derandomize=True)
@given(
    st.lists(st.text('0123456789,,..;\t "-e#x|', max_size=12), min_size=1, max_size=4), st.sampled_from([None, *".,"])
)
def test_any_text_gives_numbers_or_a_line(lines, decimal):
    try:
        numbers = read_table(TextFile("t.csv", lines), np.dtype("float64"), TableKeys(decimal), print)
    except PipelineError as error:
        assert 1 <= error.place.line <= len(lines)
    else:
        assert numbers.size > 0


@pytest.mark.parametrize(
    "text",
    [
        "id,NORTH,when, East \nA7,2,2026-01-05,1.5\nB8,4,2026-01-06,3\n",
        'East\n\nwho;east;north\n"Lee; Ann";1,5;2\n\n# 2026;7;7\n"two\nlines";3;4\n',
        "# east north\n1.5 2\n3 4\n",
        ",east,north,\n0,1.5,2,\n1,3,4,\n",
        "id,east,north\n#1,1.5,2\n#2,3,4\n",
        "east,EAST,north\n1.5,0,2\n3,0,4\n",
    ],
)
def test_columns_are_found_by_name(text):
    table = TextFile("t.csv", text.split("\n"))
    for columns, expected in (("east", "north"), [[1.5, 2], [3, 4]]), (("north",), [2, 4]):
        assert read_table(table, np.dtype("float64"), TableKeys(columns=columns), pytest.fail).tolist() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Notes\nid,eest,north\na,1,2", "t.csv:2: there is no column 'east'(?s:.*)'eest'"),
        ("East,EAST,north\n1,2,3", "t.csv:1: several columns are named 'east'"),
        ("who,east,north\na,1,2\nLee, 7,3,4", "t.csv:3: the header has 3 columns, and this row 4"),
        ("who,east,north,note\na,1,2,\nLee, 7,3,4,", "t.csv:3: the header has 4 columns, and this row 5"),
        ("id,east,north,depth\n1,1,2,3\n2,4,5", "t.csv:3: the header has 4 columns, and this row 3"),
        ("who,east,north\na,1,2\nb,3,x", "t.csv:3: column 'north': 'x' is not a number"),
        ("who,east,north\na,1,2\nb,3,5\nTotal,4,7", "t.csv:4: the row 'Total' seems to sum up"),
        ("who,east,north\na,1,2\nb,3,5\n,4,7", "t.csv:4: this row seems to sum up"),
        ("who,east,north\na,1,2\n#7,3,5", "t.csv:3: this line may be a comment, or data"),
        ('east,north,note\n1,2,"5 in\n3,4,6 in"\n5,6,', "t.csv:2: a quote that opens here is not closed"),
    ],
)
def test_a_labelled_table_is_not_misread(text, message):
    with pytest.raises(PipelineError, match=message):
        read_table(TextFile("t.csv", text.split("\n")), np.dtype("f8"), TableKeys(columns=("east", "north")), print)
