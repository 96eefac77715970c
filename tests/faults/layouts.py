"""Writes events byte for byte as each version of the profiler does, with text pasted in raw."""

import json
import re


class Raw(str):
    """A value that goes into the file as it is."""


def pasted(text):
    return Raw(f'"{text}"')


def _value(value):
    return value if isinstance(value, Raw) else json.dumps(value)


def _members(mapping, keys, between=", ", colon=": "):
    return between.join(f'"{key}"{colon}{_value(mapping[key])}' for key in keys if key in mapping)


def _args(event, between=", ", around=("", "")):
    args = event.get("args")
    return f'"args": {{{around[0]}{_members(args, args, between)}{around[1]}}}' if args else ""


def _native(event, rows, between, before_args):
    lines = ",\n    ".join(filter(None, (_members(event, row) for row in rows)))
    args = _args(event, between, ("\n      ", "\n    "))
    return f"\n  {{\n    {lines}{before_args + args if args else ''}\n  }}"


_KEYS = ("ph", "cat", "name", "pid", "tid", "ts", "dur")


def _with_args(event, keys, between, args_first=False):
    parts = [_members(event, keys, between), _args(event, between)]
    return between.join(filter(None, parts[::-1] if args_first else parts))


LAYOUTS = {
    "2021": lambda one: _native(one, (_KEYS[:2], _KEYS[2:5], _KEYS[5:]), ",\n      ", ",\n    "),
    "2022": lambda one: _native(one, (_KEYS[:5], _KEYS[5:]), ", ", ",\n    "),
    "2026": lambda one: _native(one, [[key] for key in _KEYS], ", ", "\n    ,\n    "),
    "python": lambda one: f"\n{{{_with_args(one, _KEYS, ',')}}}",
    "one line": lambda one: f"{{{_with_args(one, _KEYS, ', ')}}}",
    "tabs": lambda one: "\r\n\t{\r\n\t\t" + _with_args(one, _KEYS, ",\r\n\t\t") + "\r\n\t}",
    "sorted keys": lambda one: f"{{{_with_args(one, sorted(_KEYS), ', ', args_first=True)}}}",
    "name first": lambda one: f"{{{_with_args(one, ('name', *_KEYS[:2], *_KEYS[3:]), ',')}}}",
    "name last": lambda one: f"{{{_with_args(one, (*_KEYS[3:], *_KEYS[:3]), ',', True)}}}",
}


def laid_out(events, layout="2022", before=None, after=None):
    """Return the file's bytes. A surrogate in a text stands for a byte that is not UTF-8."""
    texts = [one if isinstance(one, Raw) else LAYOUTS[layout](one) for one in events]
    before = {"schemaVersion": 1, **(before or {})}
    after = {**(after or {}), "traceName": "trace.json"}
    text = (
        f'\n{{\n  {_members(before, before)},\n  "traceEvents": [{",".join(texts)}\n  ],\n'
        f"  {_members(after, after)}\n}}"
    )
    return text.encode(errors="surrogateescape")


def event_ends(content):
    """Return the position after each event of a native layout."""
    return [found.end() for found in re.finditer(rb"\n  \}", content)]
