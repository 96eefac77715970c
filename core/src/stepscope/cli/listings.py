"""The commands `plugins` and `tables`."""

from collections.abc import Iterable

import pandas as pd
from rich.console import Console
from rich.table import Column, Table

from stepscope.api.registry import Registry
from stepscope.cli.destination import Destination
from stepscope.cli.flags import Format
from stepscope.hooks.declarations import Claim
from stepscope.hooks.manager import Hooks, PluginStatus
from stepscope.model.raw import RawTrace
from stepscope.output.layout import plain
from stepscope.output.terminal import View
from stepscope.pipeline.classification import distinct_kinds
from stepscope.pipeline.vendor import check_vendor, stored_vendor, strongest
from stepscope.session.discovery import JobFiles, find_job
from stepscope.session.inputs import sort_inputs
from stepscope.session.reader import FileReader
from stepscope.support.errors import PluginError
from stepscope.support.pandas_versions import TEXT
from stepscope.support.wording import encodable

_CLAIM_COLUMNS = {
    "rank": "int64",
    "source": TEXT,
    "plugin": TEXT,
    "chosen": "bool",
    "strength": "Int64",
    "reason": TEXT,
}


def plugins(disabled: list[str] | None, to: Destination) -> None:
    statuses = Registry(disable=disabled or ()).plugins
    if to.format == Format.TABLE:
        to.draw(lambda console: _print_plugins(console, statuses))
        return
    rows = [
        (one.name, one.origin, one.problem is None, " ".join(one.hooks), one.problem)
        for one in statuses
    ]
    table = pd.DataFrame(rows, columns=["name", "origin", "loaded", "hooks", "problem"])
    to.table(table.astype({"problem": TEXT}))


def claims(path: str, vendor: str | None, disabled: list[str] | None, to: Destination) -> None:
    hooks = Registry(disable=disabled or ()).hooks
    check_vendor(vendor, hooks)
    table = _claims_table(find_job(sort_inputs(path), FileReader(hooks)), hooks, vendor)
    to.table(table, view=View(instead=_print_claims))


def tables(disabled: list[str] | None, to: Destination) -> None:
    rows = [
        (
            name,
            " ".join(f"--{one.name.replace('_', '-')}" for one in found.options),
            found.description,
        )
        for name, found in Registry(disable=disabled or ()).analyses.items()
    ]
    table = pd.DataFrame(rows, columns=["name", "options", "description"])
    to.table(table, view=View(instead=_print_tables))


def _claims_table(job: JobFiles, hooks: Hooks, forced: str | None) -> pd.DataFrame:
    """Return a row for each trace and each plugin that could be its vendor, strongest first."""
    rows = [
        (rank, encodable(part.path), *row)
        for rank, part in sorted(job.ranks.items())
        for row in _claims_on(part.take_raw(), hooks, forced)
    ]
    return pd.DataFrame(rows, columns=list(_CLAIM_COLUMNS)).astype(_CLAIM_COLUMNS)


def _claims_on(
    raw: RawTrace, hooks: Hooks, forced: str | None
) -> list[tuple[str, bool, int | None, str]]:
    claims: dict[str, Claim] = {}
    reasons, kinds = {}, distinct_kinds(raw.events)
    for plugin in hooks.implementers("detect_vendor"):
        try:
            claims |= hooks.detect_vendor(raw, kinds, [plugin])
        except PluginError as error:
            reasons[plugin] = str(error)
        else:
            reasons[plugin] = claims[plugin].reason if plugin in claims else "it makes no claim"
    for status in hooks.statuses:
        if status.problem:
            reasons.setdefault(status.name, f"it was not asked: {status.problem}")
    if fixed := forced or stored_vendor(raw, hooks):
        why = "it was asked for" if forced else "the export names it"
        reasons[fixed] = f"{why}; {reasons[fixed]}" if fixed in reasons else why
    chosen = fixed or strongest(claims)
    strength = {plugin: claim.strength for plugin, claim in claims.items()}
    order = sorted(reasons, key=lambda one: (one != chosen, -strength.get(one, -1), one))
    return [(one, one == chosen, strength.get(one), reasons[one]) for one in order]


def _print_plugins(console: Console, statuses: Iterable[PluginStatus]) -> None:
    grid = Table("plugin", "from", "hooks", box=None, pad_edge=False)
    for status in statuses:
        problem = status.problem and plain(f"set aside: {status.problem}", "yellow")
        grid.add_row(plain(status.name), plain(status.origin), problem or ", ".join(status.hooks))
    console.print(grid)


def _print_claims(console: Console, claims: pd.DataFrame, top: int | None) -> None:
    for number, ((rank, source), rows) in enumerate(claims.groupby(["rank", "source"])):
        if number:
            console.print()
        title = f"{source} (rank {rank})" if claims["rank"].nunique() > 1 else source
        console.print(
            plain(f"{title}: the vendor is {rows['plugin'].iloc[0]}", "bold"), soft_wrap=True
        )
        grid = Table(
            "plugin", Column("strength", justify="right"), "reason", box=None, pad_edge=False
        )
        for plugin, strength, reason in rows[["plugin", "strength", "reason"]].to_numpy():
            grid.add_row(plain(plugin), "-" if pd.isna(strength) else str(strength), plain(reason))
        console.print(grid)


def _print_tables(console: Console, tables: pd.DataFrame, top: int | None) -> None:
    grid = Table("table", "options", "shows", box=None, pad_edge=False)
    for row in tables.itertuples(index=False):
        grid.add_row(*map(plain, row))
    console.print(grid)
