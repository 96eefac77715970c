"""Reads what a report's file holds, without a browser, and makes a plain trace for one."""

import json
from html.parser import HTMLParser
from itertools import accumulate
from typing import NamedTuple

import stepscope


class Markup(HTMLParser):
    """Has the tags, the text that is shown, and the text of each section."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.sections, self.data = [], "", {}, None
        self._section = self._inside = None
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self._inside = dict(attributes).get("type", tag) if tag in ("script", "style") else None
        if tag == "section":
            self._section = dict(attributes)["id"]

    def handle_endtag(self, tag):
        self._inside = None

    def handle_data(self, data):
        if self._inside == "application/json":
            whole = json.loads(data)
            self.data, self.names = whole["blocks"], [one[1] for one in whole["entities"]]
        elif not self._inside and (words := " ".join(data.split())):
            self.text += f"{words} "
            self.sections[self._section] = f"{self.sections.get(self._section, '')}{words} "

    def rows(self, key, *columns):
        """Return the values of a table's columns, row by row."""
        places = [
            [one["name"] for one in self.data[key]["columns"]].index(name) for name in columns
        ]
        return [tuple(self._value(row[at]) for at in places) for row in self.data[key]["rows"]]

    def _value(self, cell):
        if isinstance(cell, dict):
            return self._value(cell["as"]) if "as" in cell else self.names[cell["to"]]
        return cell[0] if isinstance(cell, list) else cell

    def lists(self, name):
        """Return the lists in an entity's details: a name, calls, host and device time a row."""
        (record,) = (
            one for one in self.data["relations"]["records"] if self.names[one["entity"]] == name
        )
        return {
            title: [(to if isinstance(to, str) else self.names[to], *rest) for to, *rest in rows]
            for title, rows in record["lists"]
        }

    @property
    def timeline(self):
        return self.data["step-timeline"]

    def bars(self, track, rank=None, view=0):
        """Return the events on a track of the timeline, by default on its first rank."""
        pieces = self.timeline["views"][view]["pieces"]
        piece = next(one for one in pieces if rank in (None, one["rank"]))
        (found,) = (one for one in piece["tracks"] if one["name"] == track)
        return [
            self._bar(row, at, start)
            for row in found["rows"]
            for at, start in enumerate(accumulate(row["start"]))
        ]

    def _bar(self, row, at, start):
        entity, category, within, *_ = self.timeline["kinds"][row["kind"][at]]
        return Bar(
            *(self.names[entity], start, row["length"][at]),
            self.timeline["categories"][category],
            [self.names[one] for one in within],
            *(row[one][at] if one in row else None for one in ("merged", "wait", "collective")),
        )


class Bar(NamedTuple):
    name: str
    start: int
    length: int
    category: list
    within: list
    merged: int
    wait: int
    collective: int


def with_steps(file, *lengths):
    start = 1000
    for number, length in enumerate(lengths):
        file.step(number, start, start + length)
        file.run("aten::mm", start + 10, start + 30, "gemm", start + 40, start + length)
        start += length
    return file


def report_of(traces, folder, **options):
    stepscope.report(traces, folder / "report.html", **options)
    return Markup((folder / "report.html").read_text(encoding="utf-8"))
