"""The inputs of the roofline: a device's peak rates, and each operator call's cost and time."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from stepscope.analysis.call_tree import CallTree
from stepscope.analysis.operator_calls import call_of
from stepscope.analysis.passes import backward_operators
from stepscope.formats.values import whole_number
from stepscope.hooks.blame import blaming
from stepscope.hooks.declarations import Cost, DeviceSpec
from stepscope.hooks.manager import Hooks
from stepscope.model.columns import among, codes, has_role, ints, present
from stepscope.model.terms import Term, Terms
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import (
    MATRIX_FAMILIES,
    OPERATOR_ROLES,
    WITH_THE_HOST,
    Family,
    Precision,
    Role,
)
from stepscope.spans.nesting import follow, sum_by
from stepscope.spans.sets import NO_LINK, Ints, Mask
from stepscope.support.errors import StepscopeError
from stepscope.support.pandas_versions import TEXT

_BANDWIDTH = "gbps"
EXAMPLE = "bf16=989,tf32=494,fp32=67,gbps=3350"
# Limits that catch a wrong unit. Each is several times the peak of today's fastest device, and
# below the figure that an old device has in GFLOP/s or MB/s.
_HIGHEST: dict[str, int] = {
    **dict.fromkeys((Precision.FP64, Precision.FP32), 4_000),
    **dict.fromkeys((Precision.TF32, Precision.FP16, Precision.BF16), 30_000),
    **dict.fromkeys((Precision.FP8, Precision.INT8), 60_000),
    Precision.FP4: 200_000,
    _BANDWIDTH: 200_000,
}
# A device does from about 10 to 2,000 operations in the time that it moves a byte. A peak in
# PFLOP/s or a bandwidth in TB/s is off by 1,000. FP64 may be far slower, and FP4 faster.
_FEWEST_FLOPS_A_BYTE, _MOST_FLOPS_A_BYTE = 0.9, 8_000


def specs_of(trace: Trace, given: str, hooks: Hooks) -> dict[int | None, DeviceSpec | None]:
    if given:
        return dict.fromkeys(trace.devices or (None,), given_spec(given, hooks))
    return {device: _spec_for(trace, device, hooks) for device in trace.devices}


def _spec_for(trace: Trace, device: int, hooks: Hooks) -> DeviceSpec | None:
    """Return a device's peaks: those that the trace records, completed by a plugin's spec."""
    with blaming(trace.vendor, "describe_device"):
        model = trace.describe_device(device)
    with blaming(trace.vendor, "recorded_peaks"):
        peaks = dict(trace.recorded_peaks(device))
    known = next((one for one in hooks.device_specs() if re.search(one.matches, model or "")), None)
    listed = _peaks_of(known) if known else {}
    if peaks.items() <= listed.items():
        return known
    try:
        name = known.name if known else model or "recorded"
        return _of_peaks(name, listed | peaks, "The trace itself.")
    except ValueError:  # a profiler writes zero for what it does not know
        return known


def given_spec(text: str, hooks: Hooks) -> DeviceSpec:
    """Return the spec that the user gave: a known device's name, or peaks as in EXAMPLE."""
    if "=" not in text:
        return _named(text, hooks.device_specs())
    try:
        pairs = (part.partition("=") for part in text.lower().split(","))
        spec = _of_peaks("given", {key.strip(): float(value) for key, _, value in pairs}, text)
        _check_units(spec)
        return spec
    except ValueError as error:
        raise StepscopeError(
            f"the device spec {text!r} cannot be read: {error}. Give dense TFLOP/s for any of "
            f"{', '.join(Precision)}, and the memory's GB/s, as in {EXAMPLE}."
        ) from None


def _of_peaks(name: str, peaks: Mapping[str, float], source: str) -> DeviceSpec:
    if _BANDWIDTH not in peaks or len(peaks) < 2:
        raise ValueError(f"it needs {_BANDWIDTH} and at least one precision")
    tflops = {Precision(key): peak for key, peak in peaks.items() if key != _BANDWIDTH}
    return DeviceSpec(
        name, matches="", tflops=tflops, bandwidth_gbps=peaks[_BANDWIDTH], source=source
    )


def _peaks_of(spec: DeviceSpec) -> dict[str, float]:
    tflops = {precision.value: peak for precision, peak in spec.tflops.items()}
    return tflops | {_BANDWIDTH: spec.bandwidth_gbps}


def _check_units(spec: DeviceSpec) -> None:
    for key, peak in _peaks_of(spec).items():
        if peak > _HIGHEST[key]:
            raise ValueError(f"no device reaches {key}={peak:g}, so it is in the wrong unit")
    for key, peak in spec.tflops.items():
        per_byte = 1000 * peak / spec.bandwidth_gbps
        is_too_slow = per_byte < _FEWEST_FLOPS_A_BYTE and key != Precision.FP64
        if is_too_slow or per_byte > _MOST_FLOPS_A_BYTE * (1 + (key == Precision.FP4)):
            raise ValueError(
                f"no device has {key}={peak:g} beside {_BANDWIDTH}={spec.bandwidth_gbps:g}, so "
                "one of them is in the wrong unit"
            )


def _named(text: str, known: list[DeviceSpec]) -> DeviceSpec:
    """Return the known device that `text` names, in full or as a trace does.

    Some of the name's words are enough if they include the model number. Only whole words match:
    the v5 is not the v5e, nor the MI300 the MI300X.
    """
    wanted = _words(text)
    alike = [one for one in known if wanted and set(wanted) <= set(_words(one.name))]
    alike = alike or [one for one in known if wanted and re.fullmatch(one.matches, text.strip())]
    spelt = "".join(wanted)
    for one in known:
        if spelt == "".join(own := _words(one.name)) or set(wanted) == set(own):
            return one
    if len(alike) == 1 and re.search(r"\d\d|[a-z]\d", spelt):
        return alike[0]
    near = [one for one in known if spelt and spelt in "".join(_words(one.name))]
    names = ", ".join(dict.fromkeys(one.name for one in alike or near or known)) or "none"
    raise StepscopeError(
        f"{'several devices are' if len(alike) > 1 else 'no device is'} named {text!r}. Give "
        f"peaks, as in {EXAMPLE}, or one of these: {names}."
    )


def _words(name: str) -> list[str]:
    return re.findall(r"\d+(?=gb\b)|[a-z\d]+", name.lower())


def rated_calls(tree: CallTree, hooks: Hooks, on_host: bool) -> pd.DataFrame:
    """Return the FLOPs, bytes and time of the operator calls to rate, indexed by node.

    These are the outermost calls with a known cost. Other device work counts for its innermost
    operator. `time_ns` is null for a call whose work is not all in the trace.
    """
    nodes, work = tree.nodes, tree.work
    is_operator = has_role(nodes, *OPERATOR_ROLES)
    kind, costs = _costs(tree, is_operator, hooks)
    owns = _without_dispatchers(tree, is_operator & costs["has_cost"].to_numpy()[kind])
    outermost = tree.outermost(owns)
    owner = np.where(outermost == NO_LINK, tree.innermost(is_operator), outermost)
    of_work = tree.around_work(owner)

    def having(chosen: Mask) -> Mask:
        return sum_by(of_work, chosen.astype(np.int8), len(nodes)) > 0

    is_transfer = among(work, "type", WITH_THE_HOST) | tree.terms.rows(work, Term.PEER_COPY)
    is_transfer = has_role(work, Role.COPY) & (is_transfer | present(work, "xla_op"))
    off_the_chip = among(work, "family", [Family.COLLECTIVE]) | is_transfer
    has_work, is_rated = having(~off_the_chip), outermost == np.arange(len(nodes))
    rows = np.flatnonzero(has_work | (is_rated & ~having(off_the_chip) & ~_stopped_early(tree)))
    device = np.full(len(nodes) + 1, NO_LINK)
    device[of_work] = ints(work, "device")
    work_ns = sum_by(of_work, ints(work, "duration_ns") * ~off_the_chip, len(nodes))
    fruitless = has_role(nodes, Role.LAUNCH) & ~_has_launched(tree)
    whole = has_work & (sum_by(owner, fruitless.astype(np.int8), len(nodes)) == 0)

    table = nodes[["name", "input_shapes", "input_types", "step", "weight"]].iloc[rows]
    cost = costs.iloc[np.where(is_rated[rows], kind[rows], -1)].set_axis(rows)
    of_kernels = _main_precisions(tree, of_work).reindex(rows)
    has_tf32 = having(among(work, "precision", [Precision.TF32]))[rows]
    reduced = (cost["precision"] == Precision.FP32) & has_tf32
    time_ns = pd.Series((tree.host_ns if on_host else work_ns)[rows], rows, "Int64")
    return table.assign(
        flops=cost["flops"],
        bytes=cost["bytes"],
        precision=cost["precision"].fillna(of_kernels).mask(reduced, Precision.TF32.value),
        device=pd.Series(device[rows], rows, "Int64").where(has_work[rows]),
        time_ns=time_ns.where(whole[rows] | on_host),
        is_matrix=among(nodes, "family", MATRIX_FAMILIES)[rows],
        shortcut=having(tree.terms.rows(work, Term.SHORTCUT_KERNEL))[rows]
        & among(nodes, "family", [Family.CONVOLUTION])[rows],
    )


def _costs(tree: CallTree, is_operator: Mask, hooks: Hooks) -> tuple[Ints, pd.DataFrame]:
    """Return each node's row in a table of distinct costs, and that table. Row -1 is no cost."""
    nodes = np.flatnonzero(
        is_operator & (present(tree.nodes, "input_shapes") | ("framework_op" in tree.nodes))
    )
    terms = tree.terms
    keys = list({**terms[Term.INPUT_ARGS], **terms[Term.COST_ARGS]})
    inputs, values = tree.args.distinct(ints(tree.nodes, "record")[nodes], keys)
    names = tree.nodes["name"].cat.categories.tolist()
    kind = np.full(len(is_operator), -1)
    kind[nodes], pairs = pd.factorize(
        inputs.astype(np.int64) * len(names) + codes(tree.nodes, "name")[nodes]
    )
    recorded = [
        {str(key): one for key, one in zip(values, row, strict=True) if one is not None}
        for row in values.to_numpy(object).tolist()
    ]
    found: list[Cost | None] = [
        _stated_cost(args := recorded[pair // len(names)], terms)
        or hooks.operator_costs(
            call_of(names[pair % len(names)], terms.read(Term.INPUT_ARGS, args))
        )
        for pair in pairs.tolist()
    ]
    rows = [
        (False, None, None, None) if one is None else (True, one.flops, one.bytes, one.precision)
        for one in (*found, None)
    ]
    dtypes = {"has_cost": "bool", "flops": "float64", "bytes": "float64", "precision": TEXT}
    return kind, pd.DataFrame(rows, columns=list(dtypes), dtype=object).astype(dtypes)


def _stated_cost(args: dict[str, object], terms: Terms) -> Cost | None:
    """Return the cost that a compiler recorded in an op's args, if it did."""
    stated = terms.read(Term.COST_ARGS, args)
    if "bytes" not in stated:
        return None
    flops = whole_number(stated.get("needed_flops") or stated.get("flops", 0))
    # A compiler writes zero FLOPs for an op that it cannot see into.
    is_opaque = not flops and terms.search(Term.OPAQUE_OP, str(stated.get("kind")))
    return Cost(None if is_opaque else flops, whole_number(stated["bytes"]))


def _without_dispatchers(tree: CallTree, has_cost: Mask) -> Mask:
    """Return `has_cost` without the calls that only dispatch to an operator of the same name."""
    name = codes(tree.nodes, "name")
    # Autocast and tensor subclasses do that, and only the inner call has the real inputs.
    above = follow(tree.innermost(has_cost), tree.parent)
    owns = has_cost.copy()
    owns[above[has_cost & (above != NO_LINK) & (name == name[above])]] = False
    return owns


def _stopped_early(tree: CallTree) -> Mask:
    """Return which matrix products and convolutions were recorded but never ran.

    A checkpoint's recomputation stops once it has saved its last tensor. If that tensor is the
    input of a product, the product is recorded with nothing in it but the saving.
    """
    size = len(tree.nodes)
    saves = tree.terms.rows(tree.nodes, Term.SAVES_A_TENSOR)
    saved, other = (sum_by(tree.parent, part.astype(np.int8), size) > 0 for part in (saves, ~saves))
    around = tree.innermost(backward_operators(tree))
    savers = tree.nodes[["start_ns"]].assign(around=around)[saved & ~saves & (around != NO_LINK)]
    is_last = np.isin(np.arange(size), savers.groupby("around")["start_ns"].idxmax())
    return is_last & ~other & among(tree.nodes, "family", [Family.MATMUL, Family.CONVOLUTION])


def _has_launched(tree: CallTree) -> Mask:
    """Return which nodes launched work. A driver call shares the work of its runtime call."""
    launched = np.zeros(len(tree.nodes) + 1, bool)
    launched[tree.node_of_work] = True
    launched[-1] = False
    return launched[:-1] | launched[tree.parent]


def _main_precisions(tree: CallTree, of_work: Ints) -> "pd.Series[str]":
    work = (
        tree.work.assign(node=of_work)
        .dropna(subset="precision")
        .sort_values("duration_ns", kind="stable")
    )
    return work.drop_duplicates("node", keep="last").set_index("node")["precision"].astype(TEXT)
