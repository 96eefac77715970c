"""The commands `plugins` and `tables`."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

import attrs
import pandas as pd
from rich.console import Console
from rich.table import Column, Table

from stepscope.cli.destination import Destination, standard_error
from stepscope.cli.flags import Format
from stepscope.hooks.analysis import Command
from stepscope.hooks.declarations import Claim
from stepscope.hooks.manager import Hooks, PluginStatus, warnings_on_faulty
from stepscope.model.diagnostics import as_table
from stepscope.model.raw import RawTrace
from stepscope.model.stored import StoredTrace
from stepscope.output.layout import plain
from stepscope.output.picking import Picking
from stepscope.output.terminal import View
from stepscope.output.warnings import print_warnings
from stepscope.pipeline.classification import distinct_kinds
from stepscope.pipeline.reading import event_fields
from stepscope.pipeline.vendor import check_vendor, stored_vendor, strongest, without_quirks
from stepscope.session.discovery import JobFiles, find_job
from stepscope.session.inputs import sort_inputs
from stepscope.session.reader import FileReader
from stepscope.session.request import declared_commands, failures_of, offered
from stepscope.support.errors import PluginError
from stepscope.support.pandas_versions import TEXT
from stepscope.support.wording import encodable

_Claimed = tuple[str, bool, int | None, str, str]
_CLAIM_COLUMNS = {
    "rank": "int64",
    "source": TEXT,
    "plugin": TEXT,
    "chosen": "bool",
    "strength": "Int64",
    "reason": TEXT,
    "kind": TEXT,
}


def plugins(hooks: Hooks, to: Destination) -> None:
    hooks = hooks.isolating()
    commands = declared_commands(hooks)
    # Call the hooks that need no trace, to show the plugins that fail in them.
    event_fields(hooks)
    hooks.terms()
    hooks.surviving(hooks.analyses)
    hooks.device_specs()
    statuses = [
        attrs.evolve(one, problem=one.problem or hooks.set_aside.get(one.name))
        for one in hooks.statuses
    ]
    commands = {name: one for name, one in commands.items() if one[0] not in hooks.set_aside}
    if to.format == Format.TABLE:
        to.draw(lambda console: _print_plugins(console, statuses, commands))
        return
    rows = [
        (
            *(one.name, one.origin, one.problem is None, " ".join(one.hooks), one.problem),
            " ".join(name for name, (plugin, _) in commands.items() if plugin == one.name),
        )
        for one in statuses
    ]
    table = pd.DataFrame(rows, columns=["name", "origin", "loaded", "hooks", "problem", "commands"])
    to.table(table.astype({"problem": TEXT}))


def claims(path: str, vendor: str | None, hooks: Hooks, to: Destination) -> None:
    check_vendor(vendor, hooks)
    table = _claims_table(find_job(sort_inputs(path), FileReader(hooks)), hooks, vendor)
    to.table(table, view=View(instead=_print_claims))


def tables(hooks: Hooks, to: Destination) -> None:
    requests = offered(hooks)
    rows = [
        (
            name,
            " ".join(f"--{one.name.replace('_', '-')}" for one in request.analysis.options),
            request.analysis.description,
        )
        for name, request in requests.items()
    ]
    table = pd.DataFrame(rows, columns=["name", "options", "description"])
    to.table(table, view=View(instead=_print_tables))
    print_warnings(standard_error(), as_table([*warnings_on_faulty(hooks), *failures_of(requests)]))


def _claims_table(job: JobFiles, hooks: Hooks, forced: str | None) -> pd.DataFrame:
    """Return a row for each trace and each possible vendor, and then each of its frameworks."""
    rows = [
        (rank, encodable(part.path), *row)
        for rank, part in sorted(job.ranks.items())
        for row in _claims_on(part.take_raw(), hooks, forced)
    ]
    return pd.DataFrame(rows, columns=list(_CLAIM_COLUMNS)).astype(_CLAIM_COLUMNS)


def _claims_on(raw: RawTrace, hooks: Hooks, forced: str | None) -> list[_Claimed]:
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
    vendors = [(one, one == chosen, strength.get(one), reasons[one], "vendor") for one in order]
    if not isinstance(raw, StoredTrace):
        with suppress(PluginError):  # a load says so, and then takes another vendor
            raw = without_quirks(raw, hooks, chosen)
    return [*vendors, *_framework_claims(raw, hooks)]


def _framework_claims(raw: RawTrace, hooks: Hooks) -> Iterator[_Claimed]:
    kinds = distinct_kinds(raw.events)
    for plugin in hooks.implementers("detect_framework"):
        try:
            claim = hooks.detect_framework(raw, kinds, [plugin]).get(plugin)
        except PluginError as error:
            yield plugin, False, None, str(error), "framework"
            continue
        if claim:
            yield plugin, False, claim.strength, claim.reason, "framework"
        elif not hooks.is_built_in(plugin):
            yield plugin, False, None, "it makes no claim", "framework"


def _print_plugins(
    console: Console, statuses: Iterable[PluginStatus], commands: Mapping[str, tuple[str, Command]]
) -> None:
    grid = Table("plugin", "from", "hooks", box=None, pad_edge=False)
    for status in statuses:
        problem = status.problem and plain(f"set aside: {status.problem}", "yellow")
        grid.add_row(plain(status.name), plain(status.origin), problem or ", ".join(status.hooks))
    console.print(grid)
    if commands:
        grid = Table("command", "plugin", "does", box=None, pad_edge=False)
        for name, (plugin, command) in sorted(commands.items()):
            grid.add_row(*map(plain, (name, plugin, command.description)))
        console.print()
        console.print(grid)


def _print_claims(console: Console, claims: pd.DataFrame, picking: Picking) -> None:
    for number, ((rank, source), rows) in enumerate(claims.groupby(["rank", "source"])):
        if number:
            console.print()
        title = f"{source} (rank {rank})" if claims["rank"].nunique() > 1 else source
        console.print(
            plain(f"{title}: the vendor is {rows['plugin'].iloc[0]}", "bold"), soft_wrap=True
        )
        grid = Table(
            "plugin",
            "kind",
            Column("strength", justify="right"),
            "reason",
            box=None,
            pad_edge=False,
        )
        for plugin, kind, strength, reason in rows[
            ["plugin", "kind", "strength", "reason"]
        ].to_numpy():
            shown = "-" if pd.isna(strength) else str(strength)
            grid.add_row(plain(plugin), kind, shown, plain(reason))
        console.print(grid)


def _print_tables(console: Console, tables: pd.DataFrame, picking: Picking) -> None:
    grid = Table("table", "options", "shows", box=None, pad_edge=False)
    for row in tables.itertuples(index=False):
        grid.add_row(*map(plain, row))
    console.print(grid)
