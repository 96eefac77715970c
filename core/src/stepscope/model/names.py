"""What the names of step markers, Python frames and framework ops say."""

import re

import numpy as np
import pandas as pd

from stepscope.model.args import ArgStore
from stepscope.model.columns import (
    first_present,
    has_category,
    has_role,
    ints,
    mapped,
    present,
    texts_at,
)
from stepscope.model.terms import Term, Terms
from stepscope.model.vocabulary import Role
from stepscope.spans.sets import Mask

_PARAMETERS = re.compile(r"\[.*\]")


def without_step_number(name: str, terms: Terms) -> str:
    return terms.meaning(Term.NUMBERED_STEP, name) or name


def without_step_numbers(names: "pd.Series", terms: Terms) -> "pd.Series":
    known = names.cat.categories
    plain = terms.meanings(Term.NUMBERED_STEP, known)
    plain = np.where(plain.astype(bool), plain, known.to_numpy(object))
    return texts_at(names.cat.codes.to_numpy(), plain).set_axis(names.index)


def module_frames(events: pd.DataFrame, terms: Terms) -> Mask:
    return has_role(events, Role.PYTHON_FRAME) & terms.rows(events, Term.MODULE_FRAME)


def collector_frames(events: pd.DataFrame, terms: Terms) -> Mask:
    return has_role(events, Role.PYTHON_FRAME) & terms.rows(events, Term.COLLECTOR_FRAME)


def has_call_stacks(events: pd.DataFrame, args: ArgStore, terms: Terms) -> bool:
    """Whether operators have their Python stack as an arg, judged from a sample of them."""
    records = ints(events, "record")[has_role(events, Role.OPERATOR)]
    some = args.get(records[:: len(records) // 16 + 1])
    return any(terms.value(Term.CALL_STACK_ARGS, one) for one in some)


def has_place(frame: str, terms: Terms) -> bool:
    """Whether a Python frame names a file and line. Built-in functions and modules do not."""
    return terms.search(Term.FRAME_PATH, frame) is not None


def is_users(frame: str, terms: Terms) -> bool:
    """Whether the frame lies in a file that is not the framework's."""
    found = terms.search(Term.FRAME_PATH, frame)
    return found is not None and not terms.search(Term.LIBRARY_PATH, found[1])


def function_of(frame: str, terms: Terms) -> tuple[str, str, str]:
    """Return a Python frame's function, file and line. A built-in function has only the first."""
    if (found := terms.search(Term.FRAME_PATH, frame)) is None:
        native = terms.search(Term.NATIVE_FRAME, frame)
        return native[1] if native else frame, "", ""
    line = re.search(r"\d+", frame[found.end(1) : found.end()])
    return frame[found.end() :], found[1], line[0] if line else ""


def is_compiled(events: pd.DataFrame) -> bool:
    """Whether the framework runs whole compiled programs, and not operator by operator."""
    return has_category(events, "category", "traceme") or bool(present(events, "xla_op").any())


def scopes_of(name: str) -> list[str]:
    return [scope for scope in _split(name)[0].split("/")[:-1] if scope]


def type_of(name: str) -> str:
    """Return an op's type: what follows `:`, else its path's last part without the number."""
    path, stated = _split(name)
    return stated or re.sub(r"([_.]\d+)+$", "", path.rpartition("/")[2]) or name


def innermost(xla_op: str) -> str:
    """Return the last of nested XLA ops, which are written `outer::inner`."""
    return xla_op.rpartition("::")[2]


def without_program_id(xla_module: str) -> str:
    return re.sub(r"\(\d+\)$", "", xla_module)


def names_its_op(events: pd.DataFrame) -> Mask:
    return present(events, "framework_op") | present(events, "xla_op")


def op_types(events: pd.DataFrame) -> "pd.Series":
    """Return the type of each event's `framework_op`, or else of its `xla_op`."""
    framework_op = events["framework_op"]
    of_xla = mapped(events["xla_op"], lambda name: type_of(innermost(name)))
    # An op that only rearranges an argument is named after the argument, with no path.
    stated = mapped(framework_op, lambda op: type_of(op) if re.search("[/:]", op) else None)
    return first_present(stated, of_xla, framework_op)


def _split(name: str) -> tuple[str, str]:
    path, _, stated = _PARAMETERS.sub("", name).partition(":")
    return path, stated
