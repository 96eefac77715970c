"""A query: checked before any trace is read, and then run on just the tables that it names."""

import re
from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches
from typing import TYPE_CHECKING

import pandas as pd

from stepscope.analysis.tables import work
from stepscope.hooks.manager import Hooks
from stepscope.model.diagnostics import MAY_PASS, as_table
from stepscope.querying.database import QueryError, as_arrow, as_frame, database, quoted
from stepscope.querying.mentions import mentions_in
from stepscope.querying.views import ARGS, EVENTS, narrowed, views
from stepscope.session.collection import Session
from stepscope.session.request import Request, Selection, failures_of
from stepscope.session.runner import Outcome, run
from stepscope.support.errors import StepscopeError
from stepscope.support.frozen import frozen
from stepscope.support.pandas_versions import concatenated

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_UNKNOWN_COLUMN = re.compile(r'[Cc]olumn (?:named )?"(.+?)"')
_OF_ALL_COLUMNS = re.compile(
    r"(?i)\binformation_schema\.columns\b|\bduckdb_columns\b|\bshow\s+all\s+tables\b"
)
_ITS_GUESS = re.compile(r"\nDid you mean .*")


@frozen(eq=False, repr=False)
class Query:
    """The text of a query, the `requests` for the views that it names, and all views' names."""

    text: str
    requests: Mapping[str, Request]
    names: Collection[str]

    @property
    def reads_timelines(self) -> bool:
        return any(one.analysis.reads == "timelines" for one in self.requests.values())


def query_of(text: str, hooks: Hooks) -> Query:
    """Return the query. Refuse one that cannot be parsed, or that names an unknown table."""
    if _OF_ALL_COLUMNS.search(text):
        raise StepscopeError(
            "a table has its columns only once it is computed. Use `show tables`, and then "
            "`describe TABLE`."
        )
    known = views(hooks)
    with database() as connection:
        mentions = mentions_in(text, connection)
        for name in sorted(mentions.tables - set(known)) if mentions.is_exact else ():
            _check_is_duckdbs(name, connection, known)
    requests = {
        name: narrowed(request.with_options(request.options, hooks), mentions)
        for name, request in known.items()
        if name in mentions.tables
    }
    return Query(text, requests, tuple(known))


def _check_is_duckdbs(
    name: str, connection: "DuckDBPyConnection", known: dict[str, Request]
) -> None:
    from duckdb import CatalogException

    of_duckdb = connection.execute("select view_name from duckdb_views()").fetchall()
    try:
        if (name,) not in of_duckdb:
            connection.execute(f"from {quoted(name)}")
    except CatalogException as error:
        lines = [_ITS_GUESS.sub("", str(error)).partition("\n\n")[0], *_nearest(name, known)]
        lines.append("A query may name `events`, and the tables that `stepscope tables` lists.")
        raise QueryError(
            "\n".join([*lines, *(one.message for one in failures_of(known))])
        ) from None


def _nearest(name: str, known: Iterable[str]) -> list[str]:
    nearest = get_close_matches(name.lower(), list(dict.fromkeys(known)), cutoff=0.5)
    return [f"The nearest names: {', '.join(nearest)}."] if nearest else []


def answer(query: Query, session: Session, selection: Selection) -> Outcome:
    """Return the query's result, with the diagnostics of the tables that it names."""
    outcomes = _outcomes(query.requests, session, selection)
    try:
        with database() as connection:
            for name in query.names:
                _add_view(connection, name, outcomes.get(name), query.requests.get(name))
            if (result := connection.sql(query.text)) is None:
                raise StepscopeError("the query gives no table. End it with a SELECT.")
            table = as_frame(result)
    except QueryError as error:
        raise _with_nearest_columns(error, query, outcomes) from None
    found = [as_table(session.diagnostics), *(one.diagnostics for one in outcomes.values())]
    diagnostics = concatenated(found).drop_duplicates(ignore_index=True)
    notes = tuple(code for one in outcomes.values() for code in one.notes)
    caveats = tuple(code for one in outcomes.values() for code in one.caveats)
    return Outcome(table, diagnostics, notes, caveats)


def _outcomes(
    requests: Mapping[str, Request], session: Session, selection: Selection
) -> dict[str, Outcome]:
    def compute() -> dict[str, Outcome]:
        results = run(session, requests, selection)
        return {name: results.outcome(name) for name in requests}

    def is_final(outcomes: dict[str, Outcome]) -> bool:
        return all(MAY_PASS.isdisjoint(one.diagnostics["code"]) for one in outcomes.values())

    if not requests:
        return {}
    if any(one.analysis is EVENTS for one in requests.values()):  # the cached trace has them
        return compute()
    asked = [(name, dict(one.options), one.analysis.needs) for name, one in requests.items()]
    return session.remember(("query", asked, selection), compute, is_final, stays_in_use=True)


def _add_view(
    connection: "DuckDBPyConnection", name: str, outcome: Outcome | None, request: Request | None
) -> None:
    if outcome is None or request is None:
        # SHOW TABLES lists it, and a query that reaches it in a roundabout way is refused.
        refusal = "error('a table is computed only if its name follows FROM or JOIN')::boolean"
        connection.execute(f"create view {quoted(name)} as select 0 as rank where {refusal}")
        return
    table = outcome.table
    if "rank" not in table:
        table = pd.concat([pd.Series(index=table.index, dtype="Int64", name="rank"), table], axis=1)
    relation = connection.from_arrow(as_arrow(table))
    if request.analysis is EVENTS and ARGS in table:
        relation = relation.select(f"* replace (json({ARGS}) as {ARGS})")
    relation.create_view(name)


def _with_nearest_columns(
    error: QueryError, query: Query, outcomes: Mapping[str, Outcome]
) -> QueryError:
    """Add the nearest columns. DuckDB does not know those that were left out as unread."""
    if not (unknown := _UNKNOWN_COLUMN.search(str(error))):
        return error
    known = [str(column) for one in outcomes.values() for column in one.table]
    for request in query.requests.values():
        known += work.COLUMNS if "without" in request.options else ()
        known += [ARGS] if request.analysis is EVENTS else []
    return QueryError("\n".join([str(error), *_nearest(unknown[1], known)]))
