"""The rules for a TPU core's events. A category starts as the line's name in lower case."""

from functools import partial

from stepscope import EventType, Family, Role, Rule

OP_LINES = ("xla ops", "sparse core ops")
MODULE_LINES = ("xla modules", "sparse core modules")
STEP_LINES = ("steps", "sparse core steps")
_SYNC_LINES = ("tensor core sync flag", "sparse core syncs")
# An op's category becomes this, followed by its HLO category or by one of the three below.
OP = "tpu op: "
CONTROL_FLOW, TO_HOST, TO_DEVICE = "control flow", "copy to host", "copy to device"
LAUNCH = "tpu_runtime"

_sync = partial(Rule, category="|".join(_SYNC_LINES))


def _op(hlo_category: str, *answers: Role | EventType | Family) -> Rule:
    return Rule("", *answers, category=f"{OP}({hlo_category}).*")


_COLLECTIVES = r"all-(reduce|gather|to-all)|reduce-scatter|collective-|ragged-all-to-all|megascale"

RULES = (
    # The ops inside a loop are on the same line, so the loop would count their time twice.
    _op(CONTROL_FLOW, Role.DEVICE_ANNOTATION),
    _op(r"infeed|host recv", EventType.DEVICE_WAIT_HOST),
    _op(rf"{TO_HOST}|outfeed|host send", Role.COPY, EventType.DEVICE_TO_HOST),
    _op(TO_DEVICE, Role.COPY, EventType.HOST_TO_DEVICE),
    _op(r"copy-(start|done)", Role.COPY, EventType.DEVICE_TO_DEVICE),
    _op(rf"{_COLLECTIVES}|send|recv", Family.COLLECTIVE),
    Rule(rf"^({_COLLECTIVES})", Family.COLLECTIVE, category=f"{OP}.*"),
    _op(r"data formatting|copy|transpose|concatenate|pad|broadcast|reshape", Family.DATA_MOVEMENT),
    _op(r"dynamic-(update-)?slice|gather|scatter", Family.INDEXING),
    _op(r"non-fusion elementwise", Family.ELEMENTWISE),
    _op(r"sort", Family.SORT),
    _op(r"rng", Family.RANDOM),
    _op(r"", Role.KERNEL),
    _sync(r"(?<!No)Wait", EventType.DEVICE_WAIT_DEVICE),
    _sync("", Role.SYNC_RECORD),
    Rule(
        "",
        Role.DEVICE_ANNOTATION,
        category="|".join(
            [*MODULE_LINES, *STEP_LINES, "async xla ops", "xla traceme", ".*overlay"]
        ),
    ),
    Rule(r"^XLA::TPU ", EventType.HOST_COMPILE, category="traceme"),
)
