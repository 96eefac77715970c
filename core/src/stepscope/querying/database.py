"""A DuckDB database that holds given tables, and reaches neither the network nor any file."""

import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa

from stepscope.support.errors import StepscopeError
from stepscope.support.pandas_versions import TEXT

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection, DuckDBPyRelation

_SETTINGS = {
    "autoinstall_known_extensions": "false",
    "autoload_known_extensions": "false",
    "python_enable_replacements": "false",  # or a name could mean one of our variables
    "enable_progress_bar": "false",  # it prints to stdout
    "enable_external_access": "false",
    "lock_configuration": "true",
}


class QueryError(StepscopeError):
    """DuckDB refused a query."""


@contextmanager
def database() -> "Iterator[DuckDBPyConnection]":
    """Yield an empty database. DuckDB's errors become a `QueryError`."""
    try:
        import duckdb
    except ImportError:
        raise StepscopeError(
            "SQL needs DuckDB. Install the extra `sql`, as in: pip install './core[sql]'. "
            "`pip install duckdb` does the same."
        ) from None
    # By default, a query that outgrows the memory would spill into the current folder.
    with (
        tempfile.TemporaryDirectory(prefix="stepscope-") as folder,
        duckdb.connect(config={"temp_directory": folder}) as connection,
    ):
        for name, value in _SETTINGS.items():
            connection.execute(f"set {name} = {value}")
        try:
            yield connection
        except duckdb.InterruptException:
            raise KeyboardInterrupt from None
        except duckdb.PermissionException as error:
            raise QueryError(
                f"{error}\nA query reads only the traces' tables. To write its result, give -o."
            ) from None
        except duckdb.Error as error:
            raise QueryError(str(error)) from None


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def as_arrow(table: pd.DataFrame) -> Any:
    """Return the table for DuckDB, to which a DataFrame's categories would be enums."""
    return pa.table([_as_array(values) for _, values in table.items()], list(map(str, table)))


def _as_array(values: "pd.Series[Any]") -> Any:
    if isinstance(values.dtype, pd.CategoricalDtype):  # Arrow's own way is ten times slower
        codes, known = values.cat.codes.to_numpy(), _as_array(pd.Series(values.cat.categories))
        known = known.combine_chunks() if isinstance(known, pa.ChunkedArray) else known
        return pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), known)
    values = values.astype("float32") if values.dtype == "float16" else values  # DuckDB has none
    with suppress(pa.ArrowException, OverflowError):
        if values.dtype.kind != "O" or values.notna().any():  # or Arrow would not take it for text
            return pa.array(values)
    return pa.array(values.astype(object).map(str, na_action="ignore").astype(TEXT))


def as_frame(result: "DuckDBPyRelation") -> pd.DataFrame:
    """Return a result with the types of our tables. DuckDB's own would make floats of sums."""
    # A subquery numbers the names that repeat.
    numbered: Any = result.query("the result", 'from (from "the result")')
    columns = map(_in_a_plain_type, map(quoted, numbered.columns), map(str, numbered.types))
    table = numbered.select(", ".join(columns)).to_arrow_table()
    return pd.DataFrame(dict(zip(table.column_names, map(_as_series, table.columns), strict=True)))


def _in_a_plain_type(column: str, kind: str) -> str:
    if kind == "INTERVAL":
        return f"{column}::varchar as {column}"
    if "MAP(" in kind or "INTERVAL" in kind:
        return f"to_json({column})::varchar as {column}"
    if kind.startswith("DECIMAL") and kind.endswith(")"):
        return f"{column}::{'hugeint' if kind.endswith(',0)') else 'double'} as {column}"
    return column


def _as_series(values: Any) -> "pd.Series[Any]":
    kind = values.type
    if pa.types.is_integer(kind) or pa.types.is_decimal(kind):
        with suppress(pa.ArrowInvalid):  # it is beyond 64 bits
            values = values.cast(pa.int64())
    elif pa.types.is_floating(kind):
        return pd.Series(values.cast(pa.float64()).to_numpy())
    elif pa.types.is_dictionary(kind) or pa.types.is_string(kind):
        return pd.Series(TEXT.__from_arrow__(values.cast(pa.large_string())))
    if values.type not in (pa.int64(), pa.bool_()):
        return pd.Series(list(map(_plain, values.to_pylist())), dtype=object)
    if not values.null_count:
        return pd.Series(values.to_numpy())
    dtype: Any = pd.BooleanDtype() if values.type == pa.bool_() else pd.Int64Dtype()
    return pd.Series(dtype.__from_arrow__(values))


def _plain(value: object) -> object:
    """Give a list or a struct the numbers that JSON has. DuckDB's sums are decimals."""
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, dict):
        return {key: _plain(one) for key, one in value.items()}
    if isinstance(value, Decimal):
        return int(value) if value.as_tuple().exponent == 0 else float(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value
