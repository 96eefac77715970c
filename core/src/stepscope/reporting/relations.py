"""The lists in an entity's details: where it comes from, what it launches, and its shapes."""

from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate, groupby
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from stepscope.hooks.analysis import Scope
from stepscope.model.columns import ints, texts_of
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import ANNOTATION_ROLES, CALL_ROLES, Role
from stepscope.reporting.charts.chart import Json
from stepscope.reporting.entities import Entity, Kind, block_entity, layer_entity, size_in_page
from stepscope.reporting.marks import Marks
from stepscope.reporting.origins import AMOUNTS, Origins
from stepscope.spans.sets import NO_LINK
from stepscope.support.markup import whole_name
from stepscope.support.pandas_versions import TEXT, array_of, concatenated, table_of
from stepscope.support.wording import counted

BUDGET = 1_000_000  # bytes of the page
MOST_LISTED = 12
_MOST_OF_A_KIND = 2_000
_ROW_BYTES, _LIST_BYTES = 26, 24
_LONGEST_TEXT = 600
_TITLES = {
    **{Role.COPY.value: "Copy", Role.FILL.value: "Fill", Role.STEP_MARKER.value: "Step marker"},
    **{one.value: "Annotation" for one in ANNOTATION_ROLES},
    **{one.value: "Runtime call" for one in CALL_ROLES},
}
# A list's title, the column of the places that it sums by, and what that column names.
_List = tuple[str, str, Kind | None]
_SHAPES: _List = ("Shapes", "shapes", None)
_MODULES: _List = ("Modules", "module", Kind.MODULE)
_SOURCES: _List = ("Source lines", "source", None)
_LAUNCHED_BY: _List = ("Launched by", "operator", Kind.OPERATOR)
_CALLED_BY: _List = ("Called by", "operator", Kind.OPERATOR)
_LAUNCHES: _List = ("Launches", "name", Kind.KERNEL)
_OF_WORK = [_LAUNCHED_BY, _SHAPES, _MODULES, _SOURCES]
_KEYS = ["kind", "subject", "title", "to_kind", "to"]


def relations_of(
    trace: Trace, scope: Scope, origins: Origins, marks: Marks | None, known: Collection[Entity]
) -> pd.DataFrame:
    """Return the rows of the lists of each `kind` and `subject` that is not `known` already.

    The subjects are sorted by their `place` in time among those of their kind. A list ends in one
    row for all that is beyond MOST_LISTED, which has the number of those as `others`.
    """
    places = origins.places[origins.places[AMOUNTS].any(axis=1)]
    parts = [*_of_places(places), *(_of_marks(trace, scope, origins, marks) if marks else ())]
    rows = concatenated(parts).dropna(subset=["subject", "to"])
    rows = rows.groupby(_KEYS, sort=False, as_index=False)[AMOUNTS].sum()
    if known:
        subjects = pd.MultiIndex.from_frame(rows[["kind", "subject"]])
        rows = rows[~subjects.isin([(one.kind.value, one.name) for one in known])]
    rows["list"] = rows.groupby(_KEYS[:3], sort=False).ngroup()
    rows["time_ns"] = rows["device_ns"].where(
        rows.groupby("list")["device_ns"].transform("any"), rows["host_ns"]
    )
    rows["place"] = _places_in_time(rows)
    rows = rows[rows["place"] <= _MOST_OF_A_KIND]
    rows = rows.sort_values(["time_ns", "host_ns"], ascending=False, kind="stable")
    is_listed = rows.groupby("list").cumcount() < MOST_LISTED
    rest = rows[~is_listed].assign(others=1).groupby([*_KEYS[:4], "list", "place"], as_index=False)
    rows = concatenated([rows[is_listed].assign(others=0), rest[[*AMOUNTS, "others"]].sum()])
    role = rows["subject"].map(places.drop_duplicates("name").set_index("name")["role"])
    rows["role"] = role.where(rows["kind"].isin([Kind.KERNEL, Kind.OPERATOR]))
    return rows.sort_values(["place", "kind", "subject", "list"], kind="stable")


def _places_in_time(rows: pd.DataFrame) -> "pd.Series[float]":
    """Rank each row's subject among those of its kind, by the time in its longest list."""
    subject = rows.groupby(_KEYS[:2]).ngroup()
    time_ns = rows[AMOUNTS[1:]].max(axis=1).groupby(rows["list"]).transform("sum")
    of_kind = time_ns.groupby(subject).max().groupby(rows["kind"].groupby(subject).first())
    return subject.map(of_kind.rank(method="first", ascending=False))


def _lists(
    rows: pd.DataFrame, kind: Kind, subject: str, lists: Sequence[_List]
) -> Iterator[pd.DataFrame]:
    amounts, subjects = {one: array_of(rows, one) for one in AMOUNTS}, rows[subject].astype(TEXT)

    def repeated(text: str) -> Any:
        return pd.array([text], TEXT).take(np.zeros(len(rows), np.intp))

    for title, column, to_kind in lists:
        yield table_of(
            {
                **amounts,
                **{"kind": repeated(kind.value), "subject": subjects.array},
                **{"title": repeated(title), "to_kind": repeated(to_kind.value if to_kind else "")},
                "to": rows[column].astype(TEXT).array,
            }
        )


def _of_places(places: pd.DataFrame) -> Iterator[pd.DataFrame]:
    work = places[places["is_work"]]
    calls = places[~places["is_work"] & (places["role"] != Role.PYTHON_FRAME)]
    yield from _lists(work, Kind.KERNEL, "name", _OF_WORK)
    yield from _lists(work.explode("callers", True), Kind.OPERATOR, "callers", [_LAUNCHES])
    yield from _lists(calls, Kind.OPERATOR, "name", [_SHAPES, _CALLED_BY])
    yield from _lists(calls, Kind.OPERATOR, "operator", [("Calls", "name", Kind.OPERATOR)])
    yield from _lists(calls, Kind.OPERATOR, "name", [_MODULES, _SOURCES])
    own = calls[calls["opens_module"]]
    of_modules = _in_each_module(own)
    yield from _lists(of_modules, Kind.MODULE, "around", [("Operators", "name", Kind.OPERATOR)])
    yield from _lists(_in_each_module(work), Kind.MODULE, "around", [_LAUNCHES])
    yield from _lists(own, Kind.MODULE, "module", [_SHAPES, _SOURCES])


def _in_each_module(places: pd.DataFrame) -> pd.DataFrame:
    """Return each name's amounts in each module, and in each that is `around` that one."""
    sums = places.groupby(["module", "name"], as_index=False)[AMOUNTS].sum()
    around = [list(accumulate(path.split("/"), "{}/{}".format)) for path in sums["module"]]
    return sums.assign(around=pd.Series(around, dtype=object)).explode("around", True)


def _of_marks(trace: Trace, scope: Scope, origins: Origins, marks: Marks) -> Iterator[pd.DataFrame]:
    calls = marks.calls[scope.holds(marks.calls)]
    if len(calls):
        rows = _at_their_places(trace, origins, calls[["row"]].assign(subject=calls["name"]))
        yield from _lists(rows[rows["is_work"]], Kind.COLLECTIVE, "subject", [_LAUNCHES])
        issued = ("Issued by", "operator", Kind.OPERATOR)
        yield from _lists(rows, Kind.COLLECTIVE, "subject", [issued, *_OF_WORK[1:]])
        on_host = rows[~rows["is_work"]]
        yield from _lists(on_host, Kind.COLLECTIVE, "subject", [("Runs as", "name", Kind.OPERATOR)])
    if len(marks.layers):
        keys = ["device", "block", "layer"]
        rows = _at_their_places(trace, origins, marks.layers[["row", *keys]])
        numbers = rows[keys].to_numpy().tolist()
        rows["of_block"] = [block_entity(device, block).name for device, block, _ in numbers]
        rows["of_layer"] = [layer_entity(*one).name for one in numbers]
        yield from _lists(rows, Kind.BLOCK, "of_block", _OF_WORK)
        yield from _lists(rows, Kind.LAYER, "of_layer", [("Kernels", *_LAUNCHES[1:]), *_OF_WORK])
    for entity, is_changed in marks.findings.items():
        changed = np.flatnonzero(is_changed & scope.holds(trace.events))
        rows = _at_their_places(trace, origins, pd.DataFrame({"row": changed}))
        rows = rows.assign(subject=entity.name)
        work, on_host = rows[rows["is_work"]], rows[~rows["is_work"]]
        yield from _lists(work, Kind.FINDING, "subject", [("Its device work", *_LAUNCHES[1:])])
        yield from _lists(on_host, Kind.FINDING, "subject", [("Its calls", "name", Kind.OPERATOR)])
        yield from _lists(work, Kind.FINDING, "subject", [_LAUNCHED_BY])
        yield from _lists(on_host, Kind.FINDING, "subject", [_CALLED_BY])
        yield from _lists(rows, Kind.FINDING, "subject", [_MODULES, _SOURCES])


def _at_their_places(trace: Trace, origins: Origins, marked: pd.DataFrame) -> pd.DataFrame:
    """Sum the events in `row` by their place and the other columns. Each counts its own time."""
    events, row = trace.events, ints(marked, "row")
    rows = marked.drop(columns="row").assign(
        place=origins.place_of_row[row],
        name=texts_of(events, "name", row),
        calls=1,
        time_ns=ints(events, "end_ns")[row] - ints(events, "start_ns")[row],
    )
    groups = rows.groupby(list(rows.columns[:-2]), observed=True, as_index=False)
    sums = groups.sum().astype({"name": TEXT})
    columns = ["is_work", "operator", "shapes", "module", "source"]
    sums = sums.join(origins.places[columns], "place")
    is_work = (sums["place"] != NO_LINK) & sums["is_work"].astype(bool)
    time_ns = sums["time_ns"]
    return sums.assign(is_work=is_work, host_ns=time_ns * ~is_work, device_ns=time_ns * is_work)


def details_data(by_rank: dict[int, pd.DataFrame], over: dict[int, str]) -> Json:
    """Return the lists as the page holds them, for as many subjects as fit, the largest first."""
    rows = concatenated(one.assign(rank=rank) for rank, one in by_rank.items())
    rows = rows.sort_values("place", kind="stable")
    columns = ["kind", "subject", "rank", "role", "title", "to_kind", "to", "others", *AMOUNTS]
    values = zip(*(rows[one].tolist() for one in columns), strict=True)
    left, paid, records = BUDGET, set[Entity](), []
    for (kind, name, rank), own in groupby(values, itemgetter(0, 1, 2)):
        of_subject, lists = list(own), []
        for title, listed in groupby(of_subject, itemgetter(4)):
            cells = [[_shown(*one[5:8]), *map(int, one[8:])] for one in listed]
            lists.append([title, cells])
            for shown, *_ in cells:
                left -= _ROW_BYTES + _size_of(shown, paid)
        entity = Entity(Kind(kind), name)
        left -= _LIST_BYTES * len(lists) + _size_of(entity, paid)
        if left < 0:
            break
        title = _TITLES.get(of_subject[0][3])
        records.append({"entity": entity, "title": title, "rank": rank, "lists": lists})
    is_cut = left < 0 or bool((rows["place"] == _MOST_OF_A_KIND).any())
    return {"records": records, "over": over, "is_cut": is_cut}


def _shown(kind: str, name: str, others: int) -> Entity | str:
    if others:
        return counted(others, "other")
    if kind:
        return Entity(Kind(kind), name)
    return whole_name(name if len(name) <= _LONGEST_TEXT else f"{name[:_LONGEST_TEXT]}…")


def _size_of(shown: object, paid: set[Entity]) -> int:
    is_paid = shown in paid
    if isinstance(shown, Entity):
        paid.add(shown)
    return 0 if is_paid else size_in_page(shown)
