"""Applies a user's rules, which outrank the classification of the plugins."""

from collections.abc import Sequence
from enum import Enum
from functools import partial

import attrs
import numpy as np
import pandas as pd

from stepscope.hooks.rules import UserRule, as_content, fact_in
from stepscope.model.collective_columns import KIND, as_column, with_facts
from stepscope.model.columns import (
    CLASSIFICATION,
    among,
    codes,
    has_role,
    mapped,
    matching,
    with_codes,
)
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.raw import RawTrace
from stepscope.model.stored import RULES_KEY
from stepscope.model.vocabulary import (
    CALL_ROLES,
    CONTEXT,
    DERIVED,
    HOST_ROLES,
    KERNEL_TYPES,
    TREE_ROLES,
    WORK_ROLES,
    EventType,
    Family,
    Role,
)
from stepscope.spans.sets import Mask
from stepscope.support.errors import StepscopeError
from stepscope.support.wording import listed

_SCOPES = tuple(role for role in TREE_ROLES if role not in CALL_ROLES)
_OURS = (DERIVED, CONTEXT)
_EITHER_SIDE = (EventType.HOST_TO_DEVICE, EventType.HOST_TO_HOST, EventType.UNKNOWN_TIME)


def with_user_rules(
    events: pd.DataFrame,
    raw: RawTrace,
    given: Sequence[UserRule],
    stored: Sequence[UserRule],
    is_edited: bool,
) -> tuple[pd.DataFrame, RawTrace]:
    """Apply the rules given and then an export's own, and keep all in the metadata for exports."""
    rules = [*given, *stored]
    if not rules:
        return events, raw
    events, unused_of_rule = _apply(events, rules, keep_types=not is_edited)
    unused = [text for texts in unused_of_rule[: len(given)] for text in texts]
    diagnostics = (
        Diagnostic(
            "unused_rules",
            len(unused),
            f"These match no event that they apply to, or an earlier rule does: {listed(unused)}.",
        ),
        Diagnostic(
            "rules_on_edited",
            is_edited,
            "This export was edited and keeps its classification, so the rules change the events "
            "that they name, and kernels may not inherit from those. Use them on the original.",
        ),
    )
    return events, attrs.evolve(
        raw,
        metadata={**raw.metadata, RULES_KEY: as_content(rules)},
        diagnostics=(*raw.diagnostics, *diagnostics),
    )


def _apply(
    events: pd.DataFrame, rules: Sequence[UserRule], *, keep_types: bool
) -> tuple[pd.DataFrame, list[list[str]]]:
    """Apply the rules, the first match winning per field. Also list each rule's unused parts."""
    matches = [_matches(events, rule) for rule in rules]
    decided = [False] * len(rules)
    idle: list[list[str]] = [[] for _ in rules]
    changed, given = {}, {}
    for column, vocabulary in CLASSIFICATION.items():  # the role first: it scopes the others
        values, given[column] = codes(events, column).copy(), np.zeros(len(events), bool)
        for number, rule in enumerate(rules):
            if (answer := rule.answers.get(column)) is not None:
                rows = matches[number] & _in_scope(events, rule, column, answer)
            elif column == "family" and KIND in rule.facts:
                answer, rows = Family.COLLECTIVE, matches[number] & has_role(events, *WORK_ROLES)
                if not rows.any():
                    continue
            else:
                continue
            if not rows.any():
                idle[number].append(f"the {column} of {rule.label}")
            rows &= ~given[column]
            values[rows] = list(vocabulary).index(answer)
            given[column] |= rows
            decided[number] |= bool(rows.any())
        changed[column] = values != codes(events, column)
        events = with_codes(events, column, values)

    for number, rule in reversed(list(enumerate(rules))):
        if rule.facts and matches[number].any():
            events = with_facts(events, _facts_of(rule, events, matches[number]), outrank=True)
            decided[number] = True

    # Clear the types that followed from a role, family or precision that has now changed.
    recomputed = changed["family"] | changed["precision"] | (not keep_types)
    outdated = changed["role"] | (recomputed & among(events, "type", KERNEL_TYPES))
    types = np.where(outdated & ~given["type"], -1, codes(events, "type"))
    unused = [idle[n] if decided[n] else [rule.label] for n, rule in enumerate(rules)]
    return with_codes(events, "type", types), unused


def _facts_of(rule: UserRule, events: pd.DataFrame, rows: Mask) -> dict[str, "pd.Series"]:
    names = events["name"].where(rows).cat.remove_unused_categories()
    try:
        return {
            column: as_column(
                column, mapped(names, partial(fact_in, pattern=rule.name, template=text))
            )
            for column, text in rule.facts.items()
        }
    except ValueError as error:
        raise StepscopeError(f"{rule.label}: {error}.") from None


def _matches(events: pd.DataFrame, rule: UserRule) -> Mask:
    rows = ~(has_role(events, Role.DERIVED, Role.CONTEXT) & among(events, "category", _OURS))
    if rule.name:
        rows &= matching(events, "name", rule.name)
    if rule.category:
        categories = events["category"].cat.categories
        wanted = [one for one in categories if rule.category.fullmatch(one)]
        rows &= among(events, "category", wanted)
    return rows


def _in_scope(events: pd.DataFrame, rule: UserRule, column: str, answer: Enum) -> Mask:
    """Return the events for which a rule's answer makes sense.

    An annotation, its copy on a stream and a kernel may share a name, and must not all become work.
    """
    if column == "precision":
        return has_role(events, Role.KERNEL)
    if column == "family":
        return has_role(events, Role.KERNEL, *_SCOPES)
    if column == "type":
        host = HOST_ROLES if rule.category else TREE_ROLES
        if answer in _EITHER_SIDE:
            return has_role(events, *host, *WORK_ROLES)
        return has_role(events, *(host if answer.name.startswith("HOST") else WORK_ROLES))
    if rule.category:
        return np.ones(len(events), bool)
    if answer in HOST_ROLES:
        side: tuple[Role, ...] = TREE_ROLES
    else:
        side = (*WORK_ROLES, *TREE_ROLES) if answer in (Role.OVERHEAD, Role.DERIVED) else WORK_ROLES
    unknown: Mask = codes(events, "role") < 0
    return has_role(events, *side) | unknown
