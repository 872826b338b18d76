"""Parquet tables, read and written by pyarrow."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from anfray.api.errors import Refusal
from anfray.pipeline.data.array_files import refusing_damage
from anfray.pipeline.data.columns import positions
from anfray.pipeline.data.extras import library_for
from anfray.pipeline.data.tables import TableKeys
from anfray.pipeline.problems import brief

SUFFIX = ".parquet"


def read_columns(path: Path, keys: TableKeys) -> Iterator[NDArray[Any]]:
    """Each with its own dtype. With no names given, all but the row numbers that pandas adds."""
    parquet = library_for(SUFFIX)
    import pyarrow as pa

    if given := [key for key in keys.given() if key != "columns" and (key != "missing" or keys.missing != ("",))]:
        raise Refusal(f"`{given[0]}` applies only to CSV files", "removing it.")
    with refusing_damage(path, SUFFIX), path.open("rb") as stream:
        file = parquet.ParquetFile(stream)
        names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        chosen = [names[at] for at in positions(keys.columns or names, names)]
        table = file.read(list(dict.fromkeys(chosen)))
    if not chosen:
        raise Refusal("the table has no column", "saving it again.")
    for name in chosen:
        column = table.column(name)
        if pa.types.is_decimal(column.type):
            column = column.cast(pa.string()).cast(pa.float64())  # Rounded as the same digits in a CSV file are.
        if not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type) or column.type == pa.bool_()):
            raise Refusal(f"the column {brief(name)!r} holds {column.type}, not numbers", "`columns` to choose others.")
        if column.null_count:
            if not keys.missing:
                row = column.is_null().to_numpy().argmax() + 1
                raise Refusal(
                    f"row {row}, column {brief(name)!r}: the cell is empty", '`missing: [""]` to read it as nan.'
                )
            with refusing_damage(path, SUFFIX):
                column = column.cast(pa.float64())
        yield column.to_numpy()


def write_columns(stream: IO[bytes], columns: Mapping[str, Any]) -> None:
    parquet = library_for(SUFFIX)
    import pyarrow as pa

    try:
        table = pa.table({name: np.asarray(column) for name, column in columns.items()})
    except (pa.ArrowException, ValueError) as error:
        raise Refusal(brief(str(error), 200), "columns of one length, or a name that ends in .npz.") from None
    parquet.write_table(table, stream)
