"""Reads `WHAT=FACTOR`."""

import difflib
import math
import re
from collections.abc import Iterable, Mapping

import attrs

from stepscope.errors import StepscopeError
from stepscope.model.event_types import CATEGORIES
from stepscope.model.vocabulary import Family

Given = str | Iterable[str] | Mapping[str, float]

SYNCS = "syncs"
CATEGORY, FAMILY, NAME, UNDER, FRAME = "", "family", "name", "under", "frame"
FORMS = f"a category, {SYNCS}, family:NAME, name:REGEX, under:REGEX or frame:REGEX"
_FAMILIES = [family.value for family in Family]


@attrs.frozen
class Scale:
    kind: str
    value: str
    factor: float

    @property
    def what(self) -> str:
        return f"{self.kind}:{self.value}" if self.kind else self.value


def scales_of(given: Given) -> list[Scale]:
    if isinstance(given, Mapping):
        given = [f"{what}={factor}" for what, factor in given.items()]
    scales = [_scale(str(text)) for text in ([given] if isinstance(given, str) else given)]
    whats = [scale.what for scale in scales]
    if twice := [what for what in whats if whats.count(what) > 1]:
        raise StepscopeError(f"--scale names {twice[0]!r} twice. Give it one factor.")
    return scales


def _scale(text: str) -> Scale:
    what, _, number = text.rpartition("=")
    try:
        factor = float(number)
    except ValueError:
        factor = math.nan
    if not what or not 0 <= factor <= 1e6:
        raise StepscopeError(
            f"--scale takes WHAT=FACTOR with a factor from 0 to a million, such as input=0 or "
            f"device_compute=0.5, not {text!r}."
        )
    kind, _, value = what.partition(":")
    if kind in (NAME, UNDER, FRAME) and value:
        try:
            re.compile(value)
        except re.error as error:
            raise StepscopeError(f"{value!r} is not a regular expression: {error}.") from None
        return Scale(kind, value, factor)
    if kind == FAMILY and value in _FAMILIES:
        return Scale(kind, value, factor)
    if what == SYNCS and factor:
        raise StepscopeError("a wait cannot be scaled, only taken out: write syncs=0.")
    if what == SYNCS or what in CATEGORIES:
        return Scale(CATEGORY, what, factor)
    raise StepscopeError(_unknown(what))


def _unknown(what: str) -> str:
    known = {one: one for one in (*CATEGORIES, SYNCS)} | {one: f"family:{one}" for one in _FAMILIES}
    word = what.removeprefix("family:").lower()
    near = [one for one in known if word and word in one] or difflib.get_close_matches(word, known)
    hint = f"Near matches: {', '.join(map(known.__getitem__, near))}. " if near else ""
    if what.startswith("family:"):
        return f"there is no {what}. {hint}The families: {', '.join(_FAMILIES)}."
    return (
        f"{what!r} is nothing that can be scaled. {hint}For events so named, write name:{what}. "
        f"WHAT is {FORMS}. The categories: {', '.join(CATEGORIES)}."
    )
