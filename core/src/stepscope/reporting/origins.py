"""Where a rank's calls and device work come from: their callers, shapes, modules and lines."""

import numpy as np
import pandas as pd

from stepscope.analysis.call_tree import CallTree, call_tree, sources_of
from stepscope.analysis.groups import grouped
from stepscope.analysis.tables.modules import modules_of_nodes
from stepscope.analysis.tables.operators import UNATTRIBUTED, dispatched_again, owners
from stepscope.hooks.analysis import Scope
from stepscope.model.columns import categorical, codes, has_role, ints, weights
from stepscope.model.names import module_frames, without_step_numbers
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import ANNOTATION_ROLES, OPERATOR_ROLES, Role
from stepscope.spans.nesting import follow, holds_at, subtree_sums, sum_by
from stepscope.spans.sets import NO_LINK, Ints, Mask
from stepscope.support.frozen import frozen
from stepscope.support.pandas_versions import TEXT, concatenated

AMOUNTS = ["calls", "host_ns", "device_ns"]
_MOST_CALLERS = 12


@frozen(eq=False, repr=False)
class Origins:
    """A rank's events, grouped into places. A place is one name with all that it comes from.

    `places` has the `name`, `role`, `shapes`, `module` and `source`, whether it `is_work`, and the
    AMOUNTS in the selected steps, which include what is nested. `operator` launched the work, or
    made the call. `callers` has all operators and annotations around a launch, the outermost first.
    An operator that no other of its module encloses `opens_module`.

    `place_of_row` has each event's place, or NO_LINK.
    """

    places: pd.DataFrame
    place_of_row: Ints


def origins_of(trace: Trace, scope: Scope) -> Origins:
    tree = call_tree(trace, module_frames(trace.events, trace.terms), "occurrences")
    nodes, work = tree.nodes, tree.work
    named = tree.innermost(has_role(nodes, *OPERATOR_ROLES, *ANNOTATION_ROLES))
    caller, name = follow(named, tree.parent), without_step_numbers(nodes["name"], tree.terms)
    module = modules_of_nodes(tree, np.arange(len(nodes)))
    work_ns = ints(work, "duration_ns") * scope.holds(work)

    owner = owners(tree, tree.node_of_work)
    chain, chains = _chains(name, caller, tree.around_work(named))
    of_work, launched = _places(
        {
            **{"name": (work["name"], None), "role": (work["role"], None)},
            **{"operator": (name, owner), "shapes": (nodes["input_shapes"], owner)},
            "module": (module, tree.node_of_work),
            "source": (sources_of(trace, ints(work, "launch")), None),
        },
        chain,
        {"calls": weights(work) * scope.holds(work), "device_ns": work_ns},
    )
    chains = [one or (UNATTRIBUTED,) for one in chains]
    launched["callers"] = pd.Series([chains[one] for one in launched.pop("mark")], dtype=object)
    launched["operator"] = launched["operator"].fillna(UNATTRIBUTED)

    counts = ~has_role(nodes, Role.PYTHON_FRAME) & ~dispatched_again(
        codes(nodes, "name"), tree.parent
    )
    device_ns = subtree_sums(tree.parent, sum_by(tree.node_of_work, work_ns, len(nodes))) * counts
    counts &= scope.holds(nodes)
    of_nodes, called = _places(
        {
            **{"name": (name, None), "role": (nodes["role"], None)},
            **{"operator": (name, caller), "shapes": (nodes["input_shapes"], None)},
            **{"module": (module, None), "source": (sources_of(trace, ints(nodes, "row")), None)},
        },
        _opens_module(tree, module.cat.codes.to_numpy()),
        {
            "calls": ints(nodes, "weight") * counts,
            **{"host_ns": tree.host_ns * counts, "device_ns": device_ns},
        },
    )
    called["opens_module"] = called.pop("mark") > 0

    place_of_row, row = np.full(len(trace.events), NO_LINK, np.int32), ints(nodes, "row")
    place_of_row[work.index] = of_work
    place_of_row[row[row != NO_LINK]] = of_nodes[row != NO_LINK] + len(launched)
    launched = launched.assign(is_work=True, opens_module=False, host_ns=0)
    return Origins(concatenated([launched, called.assign(is_work=False)]), place_of_row)


def _opens_module(tree: CallTree, module: Ints) -> Ints:
    is_operator = has_role(tree.nodes, *OPERATOR_ROLES)
    around = follow(tree.innermost(is_operator), tree.parent)
    opens: Mask = is_operator & ~(
        holds_at(is_operator, around) & (follow(module, around) == module)
    )
    return opens.astype(np.int8)


def _chains(name: "pd.Series", caller: Ints, first: Ints) -> tuple[Ints, list[tuple[str, ...]]]:
    """Number the chains of callers that end in the nodes `first`, and return each one's names."""
    code, texts = name.cat.codes.to_numpy(), name.cat.categories.tolist()
    levels: list[Ints] = []
    while len(levels) < _MOST_CALLERS and (first != NO_LINK).any():
        levels.append(follow(code, first))
        first = follow(caller, first)
    number, example = grouped(np.zeros_like(first), *levels)
    rows = zip(*(one[example].tolist() for one in reversed(levels)), strict=True)
    chains = [tuple(dict.fromkeys(texts[one] for one in row if one != NO_LINK)) for row in rows]
    return number, chains or [()]


def _places(
    texts: "dict[str, tuple[pd.Series, Ints | None]]", mark: Ints, amounts: dict[str, Ints]
) -> tuple[Ints, pd.DataFrame]:
    """Group rows by their `mark` and texts. Each text is a categorical, and where to read it."""
    keys = {
        key: values.cat.codes.to_numpy() if at is None else follow(values.cat.codes.to_numpy(), at)
        for key, (values, at) in texts.items()
    }
    number, example = grouped(mark, *keys.values())
    table = pd.DataFrame(
        {
            key: categorical(code[example], texts[key][0].cat.categories)
            for key, code in keys.items()
        }
    ).astype(TEXT)
    sums = {key: sum_by(number, values, len(example)) for key, values in amounts.items()}
    return number, table.assign(mark=mark[example], **sums)
