"""Reads what a report's file holds, without a browser."""

import json
from html.parser import HTMLParser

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
            self.data = json.loads(data)
        elif not self._inside and (words := " ".join(data.split())):
            self.text += f"{words} "
            self.sections[self._section] = f"{self.sections.get(self._section, '')}{words} "

    def rows(self, key, *columns):
        """Return the values of a table's columns, row by row."""
        places = [
            [one["name"] for one in self.data[key]["columns"]].index(name) for name in columns
        ]
        return [
            tuple(row[at][0] if isinstance(row[at], list) else row[at] for at in places)
            for row in self.data[key]["rows"]
        ]


def report_of(traces, folder, **options):
    stepscope.report(traces, folder / "report.html", **options)
    return Markup((folder / "report.html").read_text(encoding="utf-8"))
