"""Applies a user's rules, which outrank the plugins' classification."""

from collections.abc import Sequence
from enum import Enum

import numpy as np
import pandas as pd

from stepscope.model.columns import CLASSIFICATION, among, codes, has_role, matching, with_codes
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.event_types import CATEGORIES, EventType
from stepscope.model.vocabulary import CALL_ROLES, HOST_ROLES, TREE_ROLES, WORK_ROLES, Role
from stepscope.pipeline.ranks import listed
from stepscope.plugins.rules_file import UserRule
from stepscope.timeline.spans import Mask

_SCOPES = tuple(role for role in TREE_ROLES if role not in CALL_ROLES)
_KERNEL_TYPES = (*CATEGORIES["device_compute"], EventType.DEVICE_COLLECTIVES)
_EITHER_SIDE = (EventType.HOST_TO_DEVICE, EventType.HOST_TO_HOST, EventType.UNKNOWN_TIME)


def apply_user_rules(
    events: pd.DataFrame, rules: Sequence[UserRule]
) -> tuple[pd.DataFrame, Diagnostic]:
    """For each field the first match wins. Also tell which rules decided nothing."""
    matches = [_matches(events, rule) for rule in rules]
    used: set[str] = set()
    changed, given = {}, {}
    for column, vocabulary in CLASSIFICATION.items():  # the role first: it scopes the others
        values, given[column] = codes(events, column).copy(), np.zeros(len(events), bool)
        for rule, rows in zip(rules, matches, strict=True):
            if (answer := rule.answers.get(column)) is None:
                continue
            rows = rows & ~given[column] & _in_scope(events, rule, column, answer)
            values[rows] = list(vocabulary).index(answer)
            given[column] |= rows
            used |= {rule.label} if rows.any() else set()
        changed[column] = values != codes(events, column)
        events = with_codes(events, column, values)

    # A type that followed from what has changed must follow again.
    recomputed = (changed["family"] | changed["precision"]) & among(events, "type", _KERNEL_TYPES)
    outdated = (changed["role"] | recomputed) & ~given["type"]
    events = with_codes(events, "type", np.where(outdated, -1, codes(events, "type")))
    unused = [rule.label for rule in rules if rule.label not in used]
    return events, Diagnostic(
        "unused_rules",
        len(unused),
        f"Rules match no event that they can apply to, or an earlier rule does: {listed(unused)}.",
    )


def _matches(events: pd.DataFrame, rule: UserRule) -> Mask:
    rows = ~has_role(events, Role.DERIVED, Role.CONTEXT)
    if rule.name:
        rows &= matching(events, "name", rule.name)
    if rule.category:
        categories = events["category"].cat.categories
        rows &= among(
            events, "category", (one for one in categories if rule.category.fullmatch(one))
        )
    return rows


def _in_scope(events: pd.DataFrame, rule: UserRule, column: str, answer: Enum) -> Mask:
    """One name may be a host annotation, its copy on a stream, a Python frame and a kernel.

    An answer goes only to those for which it makes sense, or it would double or move work.
    """
    if column == "precision":
        return has_role(events, Role.KERNEL)
    if column == "family":
        return has_role(events, Role.KERNEL, *_SCOPES)
    if column == "type":
        is_host = answer.name.startswith("HOST")
        host = HOST_ROLES if rule.category else TREE_ROLES
        return has_role(
            events,
            *((*host, *WORK_ROLES) if answer in _EITHER_SIDE else host if is_host else WORK_ROLES),
        )
    if rule.category:
        return np.ones(len(events), bool)
    if answer in HOST_ROLES:
        side: tuple[Role, ...] = TREE_ROLES
    else:
        side = (*WORK_ROLES, *TREE_ROLES) if answer == Role.OVERHEAD else WORK_ROLES
    unknown: Mask = codes(events, "role") < 0
    return has_role(events, *side) | unknown
