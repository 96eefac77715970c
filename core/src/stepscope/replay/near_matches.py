"""What to suggest in place of a scale that matches nothing."""

import difflib
import re

import pandas as pd

from stepscope.model.columns import has_role
from stepscope.model.event_types import CATEGORIES
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import OPERATOR_ROLES, TREE_ROLES, WORK_ROLES, Family, Role
from stepscope.replay.scales import CATEGORY, FAMILY, FRAME, NAME, UNDER, Scale
from stepscope.replay.targets import selected

_SUGGESTED = 5
_COMPARED = 3000
_LONGEST = 70


def near_matches(trace: Trace, scale: Scale) -> list[str]:
    """Return WHATs that do match in this trace, the most alike first."""
    if scale.kind in (CATEGORY, FAMILY):
        values = CATEGORIES if scale.kind == CATEGORY else [family.value for family in Family]
        others = [Scale(scale.kind, value, 0) for value in values]
        return [one.what for one in others if selected(trace, one).any()]
    others = [Scale(kind, scale.value, 0) for kind in (NAME, FRAME) if kind != scale.kind]
    elsewhere = [one.what for one in others if selected(trace, one).any()]
    roles = {NAME: (*TREE_ROLES, *WORK_ROLES), UNDER: OPERATOR_ROLES, FRAME: [Role.PYTHON_FRAME]}
    events = trace.events
    names = events["name"][has_role(events, *roles[scale.kind])].value_counts().head(_COMPARED)
    return [*elsewhere, *(f"{scale.kind}:{one}" for one in _alike(scale.value, names[names > 0]))]


def _alike(pattern: str, names: "pd.Series[int]") -> list[str]:
    """A kernel's name is long, so its words are compared, and suggested, on their own."""
    words = {
        word.lower(): word
        for name in map(str, names.index)
        for word in re.findall(r"[\w#.]+(?:::?[\w#.]+)*", name)[:4]
        if len(word) <= _LONGEST
    }
    wanted = re.sub(r"[\\^$*+?()\[\]]", "", pattern).lower()
    holding = [word for word in words if wanted in word]
    close = difflib.get_close_matches(wanted, words, _SUGGESTED, cutoff=0)
    return [words[word] for word in dict.fromkeys([*holding, *close])][:_SUGGESTED]
