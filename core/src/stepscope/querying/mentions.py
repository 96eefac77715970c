"""What a query reads, as DuckDB's parser shows it before any table exists."""

import json
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from stepscope.support.frozen import frozen

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_WORD = re.compile(r'"((?:[^"]|"")+)"|(\w+)')
_Node = dict[str, Any]


@frozen
class Mentions:
    """The names of a query's `tables` and `columns`, in lower case.

    `columns` is None if it may read columns without naming them, as `*` does. Unless `is_exact`,
    `tables` has every word of the query.
    """

    tables: frozenset[str]
    columns: frozenset[str] | None
    is_exact: bool = True

    def reads(self, *columns: str) -> bool:
        return self.columns is None or not self.columns.isdisjoint(columns)


def mentions_in(query: str, connection: "DuckDBPyConnection") -> Mentions:
    """Return what the query names. Raise DuckDB's error if it cannot be parsed."""
    connection.extract_statements(query)
    words = frozenset((quoted or word).lower() for quoted, word in _WORD.findall(query))
    ((text,),) = connection.execute("select json_serialize_sql(?)", [query]).fetchall()
    if (tree := json.loads(text))["error"]:  # DuckDB gives the tree only of a plain SELECT
        return Mentions(words, None, is_exact=False)
    nodes = list(_nodes(tree, frozenset()))
    tables = frozenset(filter(None, (_table_of(node, own) for node, own in nodes)))
    aliases = {str(node["alias"]).lower() for node, _ in nodes if node.get("type") == "BASE_TABLE"}
    if any(_hides_columns(node, tables | aliases) for node, _ in nodes):
        return Mentions(tables, None)
    return Mentions(tables, words)


def _nodes(tree: Any, own: frozenset[str]) -> Iterator[tuple[_Node, frozenset[str]]]:
    """Yield each node, with the names that a WITH around it defines."""
    if isinstance(tree, list):
        for item in tree:
            yield from _nodes(item, own)
    elif isinstance(tree, dict):
        own |= {tree["cte_name"].lower()} if tree.get("type") == "RECURSIVE_CTE_NODE" else set()
        for definition in tree.get("cte_map", {}).get("map", ()):
            yield from _nodes(definition["value"], own)
            own |= {definition["key"].lower()}
        yield tree, own
        yield from _nodes([value for key, value in tree.items() if key != "cte_map"], own)


def _table_of(node: _Node, own: frozenset[str]) -> str | None:
    name = str(node.get("table_name", "")).lower()
    if node.get("type") == "SHOW_REF":  # the name is in quotes in SHOW TABLES and the like
        return name if name[:1].isalpha() else None
    is_own = name in own and not node.get("schema_name")
    return name if node.get("type") == "BASE_TABLE" and not is_own else None


def _hides_columns(node: _Node, tables: frozenset[str]) -> bool:
    """Whether the node reads columns by their position, as a whole row, or all at once."""
    if node.get("type") == "COLUMN_REF":
        return node["column_names"][-1].lower() in tables
    is_all = node.get("type") in ("STAR", "POSITIONAL_REFERENCE", "PIVOT")
    return is_all or node.get("ref_type") == "NATURAL" or bool(node.get("column_name_alias"))
