"""Each case breaks one thing in one of our plugins, and the contract must say what.

The unbroken plugins run their whole contracts beside their other tests. The traces are simulated.
"""

import functools
import inspect
import io
import itertools
import threading

import attrs
import numpy as np
import pandas as pd
import pytest

import plugin_samples
import quilt_plugin
import stepscope as ss
import stepscope_ascend
import stepscope_cuda
import stepscope_mtia
import stepscope_rocm
import stepscope_xpu
from rocprof_file import as_json, training
from simulation.dialects import KERNELS
from simulation.run import Run
from stepscope import Claim, Family, Role, Rule
from stepscope.builtin import pytorch
from stepscope.testing import PluginContract
from unitrace_file import as_unitrace

pytestmark = pytest.mark.slow

CUDA, ROCM, XPU, ASCEND, MTIA = "cuda", "rocm", "xpu", "ascend", "mtia"
NSIGHT, ROCPROF, UNITRACE, QUILT, PYTORCH = "nsight", "rocprof", "unitrace", "quilt", "pytorch"


def target(name, folder):
    """Return a plugin, and a sample for it or None for its own."""
    module, sample = {
        CUDA: (stepscope_cuda.plugin, plugin_samples.cuda),
        NSIGHT: (stepscope_cuda.plugin, lambda: plugin_samples.nsight(folder / "run.sqlite")),
        ROCM: (stepscope_rocm.plugin, None),
        ROCPROF: (stepscope_rocm.plugin, lambda: as_json(training())),
        XPU: (stepscope_xpu.plugin, None),
        UNITRACE: (stepscope_xpu.plugin, lambda: as_unitrace(Run(1), KERNELS).content()),
        ASCEND: (stepscope_ascend.plugin, None),
        MTIA: (stepscope_mtia, plugin_samples.mtia),
        QUILT: (quilt_plugin, plugin_samples.quilt),
        PYTORCH: (pytorch, plugin_samples.cuda),
    }[name]
    return module, sample() if sample else module.stepscope_sample().path


# Each of these returns a change: the name of a hook, and what makes its stand-in from the original.


def replacing(hook, function):
    return hook, lambda original: function


def after(hook, change):
    """Pass the hook's answer through `change`, unless it is None."""

    def stand_in(original):
        @functools.wraps(original)
        def changed(*arguments):
            answer = original(*arguments)
            return None if answer is None else change(answer)

        return changed

    return hook, stand_in


def raising(hook):
    return replacing(hook, lambda: 1 / 0)


def with_events(change):
    return after("normalize_events", lambda raw: attrs.evolve(raw, events=change(raw.events)))


def with_ids(change):
    """Change the correlation ids of the device's work."""

    def changed(events):
        is_work = events["category"].isin(["kernel", "gpu_memcpy", "gpu_memset", "mtia_ccp_events"])
        ids = events["correlation"]
        return events.assign(correlation=ids.mask(is_work, change(ids).astype("Int64")))

    return with_events(changed)


def with_rule(*rules):
    """Put rules before the plugin's own."""

    def stand_in(original):
        def classify(kinds):
            own, first = original(kinds).astype(object), ss.apply_rules(rules, kinds).astype(object)
            return first.reindex(columns=own.columns).where(lambda one: one.notna(), own)

        return classify

    return "classify_events", stand_in


def without_roles(*roles):
    return after("classify_events", lambda found: found[~found["role"].isin(roles)])


def with_table(compute, name="patches", **more):
    return replacing("analyses", lambda: [ss.Analysis(name, "A table.", compute, **more)])


def with_cells(*cells):
    return with_table(lambda trace: pd.DataFrame({"value": list(cells)}))


def with_finding(evidence="It repacks.", fix="Pack.", events=None, **more):
    def findings(trace):
        chosen = trace.events["role"] == Role.KERNEL if events is None else events
        return [ss.Finding("repack", evidence, fix, events=chosen, **more)]

    return replacing("findings", findings)


def with_command(run, name="quilt-check", **more):
    return replacing("commands", lambda: [ss.Command(name, "A command.", run, **more)])


def with_timeline(**columns):
    return replacing("derive_timelines", lambda: [ss.Timeline("T", None, pd.DataFrame(columns))])


def dropping_hand_offs(events):
    ids = events["correlation"].mask(events["category"] == "enqueue", events["correlation"] + 10**6)
    return events.assign(correlation=ids)


def doubling_on_a_new_line(raw):
    again = raw.events[raw.events["category"] == "kernel"].assign(line=len(raw.lines), stream=9)
    lines = (*raw.lines, ss.RawLine(0, 9))
    return attrs.evolve(raw, events=pd.concat([raw.events, again]), lines=lines)


def doubled(raw):
    return attrs.evolve(raw, events=pd.concat([raw.events, raw.events]))


def reading_strictly(original):
    def read_trace(source, fields):
        if b"rocprofiler-sdk-tool" in source.head:
            pd.read_json(io.BytesIO(source.as_file().read_bytes()), typ="series")
        return original(source, fields)

    return read_trace


def marking(trace):
    trace.metadata["seen"] = True
    return pd.DataFrame()


def clearing_streams(raw):
    raw.events.loc[:, "stream"] = 3


def shouting(kinds):
    kinds["name"] = kinds["name"].str.upper()


def first_kernel(trace):
    return trace.events[trace.events["role"] == Role.KERNEL].iloc[[0]][["name"]]


def in_step_0(trace):
    if len(trace.steps) == 1 and trace.vendor == "cuda":
        raise KeyError("step 0")
    return pd.DataFrame()


def drifting():
    calls = itertools.count()
    return with_events(
        lambda events: events.assign(name=events["name"].astype(str) + str(next(calls)))
    )


def counting():
    calls = itertools.count()
    return with_table(lambda trace: pd.DataFrame({"call": [next(calls)]}))


def locking():
    lock = threading.Lock()
    return with_table(lambda trace: pd.DataFrame({"locked": [lock.locked()]}))


class FailingTrace(ss.Trace):
    def uses_tensor_cores(self, kernel):
        raise KeyError(kernel)


NO_LINKS, SET_ASIDE = "Its launches link to nothing", "the plugin '\\w+' failed in"
LOST, SHIFTED = with_ids(lambda ids: ids * np.nan), with_ids(lambda ids: ids + 10**6)
SURE = Claim(95, "why not")

# For each test of the contract: the plugin, the break and the message.
BREAKS = {
    "work_is_linked_to_its_launches": [
        *((plugin, LOST, NO_LINKS) for plugin in (CUDA, ROCPROF, XPU, MTIA)),
        *((plugin, SHIFTED, NO_LINKS) for plugin in (ROCM, ASCEND)),
        (ROCM, with_ids(lambda ids: ids.where(ids % 2 == 0)), "of the kernels have no launch"),
    ],
    "work_is_not_linked_to_the_wrong_calls": [
        (CUDA, with_ids(lambda ids: ids.replace({1: 2, 2: 1, 5: 6, 6: 5})), "Copies are linked to"),
        (ROCM, with_ids(lambda ids: ids * 0 + ids.max()), "before its launch"),
    ],
    "hand_offs_are_taken_up": [(ASCEND, with_events(dropping_hand_offs), "Nobody takes up 128")],
    "launches_have_their_roles": [
        (CUDA, without_roles(Role.LAUNCH), "no role as launches.*cudaLaunchKernel"),
        (XPU, without_roles(Role.COPY_LAUNCH), "no role as launches.*Memcpy"),
        (MTIA, with_rule(Rule("^runFunction", Role.OPERATOR)), "as launches.*runFunction"),
    ],
    "syncs_have_their_roles": [
        (CUDA, without_roles(Role.DEVICE_SYNC), "no role as syncs.*cudaDeviceSynchronize"),
        (MTIA, without_roles(Role.STREAM_SYNC), "no role as syncs.*synchronizeStream"),
    ],
    "no_wait_counts_as_work": [
        (MTIA, with_rule(Rule("event_wait", Role.KERNEL)), "Waits count as work.*event_wait"),
    ],
    "no_summary_of_work_counts_as_work": [
        (ASCEND, with_rule(Rule("", Role.KERNEL, category="ascend_summary")), "only sum up"),
        (CUDA, with_rule(Rule("", Role.KERNEL, category="gpu_user_annotation")), "sum up.*forward"),
    ],
    "no_work_counts_twice": [
        (CUDA, after("normalize_events", doubling_on_a_new_line), "Work counts twice"),
        (NSIGHT, after("read_trace", lambda raws: list(map(doubled, raws))), "Work counts twice"),
    ],
    "no_event_or_work_is_lost_or_doubled_without_a_diagnostic": [
        (ROCM, with_events(lambda one: one[one["category"] != "gpu_memset"]), "4 kernels.*dropped"),
        (CUDA, with_events(lambda one: one[one["category"] != "cpu_op"]), "Events are dropped"),
        (XPU, with_events(lambda one: one.assign(end_ns=one["end_ns"] + 1)), "dropped or resized"),
        (MTIA, with_rule(Rule("merge", Role.OVERHEAD), Rule("wait", Role.KERNEL)), "1 kernels"),
        (CUDA, with_rule(Rule("sgemm", Role.OVERHEAD)), "2 kernels.*dropped"),
        (CUDA, after("normalize_events", doubled), "6 kernels, copies or fills count twice"),
    ],
    "no_collective_counts_as_compute": [
        (CUDA, with_rule(Rule("nccl", Family.MATMUL)), "count as compute.*ncclDevKernel"),
    ],
    "its_sample_is_understood": [
        (ASCEND, without_roles(Role.HAND_OFF), "unknown_category.*enqueue"),
        (MTIA, without_roles(Role.KERNEL), "No event of the sample is a kernel"),
    ],
    "its_sample_gives_the_same_again_and_from_an_export": [
        (CUDA, drifting(), "differs a second time"),
    ],
    "it_claims_its_sample_with_a_reason": [
        (XPU, replacing("detect_vendor", lambda: None), "It does not claim its sample"),
        (CUDA, after("detect_vendor", lambda claim: Claim(90, " ")), "has no reason"),
        (CUDA, after("detect_vendor", lambda claim: Claim(900, "sure")), "strength 900"),
    ],
    "it_claims_no_trace_of_an_unknown_vendor_or_of_the_host_alone": [
        (ROCM, replacing("detect_vendor", lambda: SURE), "It claims a recording of a CPU"),
    ],
    "it_leaves_other_installed_plugins_their_samples": [
        (MTIA, replacing("detect_vendor", lambda: Claim(99, "calls")), "takes the sample of"),
    ],
    "it_takes_any_trace_when_the_user_names_it_as_the_vendor": [
        (MTIA, with_events(lambda one: one.query("name == 'merge'").iloc[[0]]), "with --vendor"),
    ],
    "each_of_its_hooks_can_be_asked": [
        (MTIA, replacing("detect_vendor", None), "asked only after a claim"),
        (QUILT, replacing("detect_framework", None), "asked only after a claim"),
    ],
    "it_claims_no_trace_without_its_framework": [
        (QUILT, replacing("detect_framework", lambda: SURE), "It claims a trace of no framework"),
        (PYTORCH, replacing("detect_framework", lambda: SURE), "It claims a trace of no framework"),
        (QUILT, replacing("detect_framework", pytorch.stepscope_detect_framework), "PyTorch alone"),
    ],
    "it_claims_its_sample_as_a_framework": [
        (PYTORCH, replacing("detect_framework", lambda: None), "It does not claim its sample"),
    ],
    "it_leaves_the_vendor_in_place": [
        (QUILT, replacing("detect_vendor", lambda: SURE), "It displaces the vendor 'cuda'"),
    ],
    "it_keeps_the_vendors_work_and_calls": [
        (QUILT, with_rule(Rule("^quilt_mix", Role.ANNOTATION)), "takes the roles.*quilt_mix"),
    ],
    "it_changes_no_event_that_is_not_its_own": [
        (QUILT, with_rule(Rule("", Family.ATTENTION, category="kernel")), "not its own.*product"),
        (QUILT, with_rule(Rule("gemm", ss.Precision.FP8)), "not its own.*gemm"),
        (PYTORCH, with_rule(Rule("", Role.ANNOTATION, category="cpu_op")), "not its own.*routine"),
    ],
    "it_changes_something_in_its_samples": [
        (QUILT, after("classify_events", lambda found: found[:0]), "change nothing"),
        (PYTORCH, after("classify_events", lambda found: found[:0]), "change nothing"),
    ],
    "it_takes_no_file_of_another_format": [
        (
            XPU,
            replacing("read_trace", lambda source, fields: ss.read_chrome_json(source, fields)),
            "reader takes a trace in Chrome",
        ),
        (ROCM, replacing("read_header", lambda: ss.Header()), "It gives a header for"),
        (ASCEND, replacing("describe_file", lambda: ss.FileFacts(is_companion=True)), "describes"),
    ],
    "a_cut_off_file_is_read_or_refused": [
        (ROCPROF, ("read_trace", reading_strictly), "cut off after.*ValueError.*raise TraceError"),
    ],
    "its_header_agrees_with_its_reader": [
        (UNITRACE, after("read_header", lambda found: ss.Header(5)), "disagrees"),
        (NSIGHT, after("read_header", lambda found: found * 2), "disagrees"),
        (
            ROCPROF,
            after("read_header", lambda found: [attrs.evolve(*found, world_size=8)]),
            "disagrees",
        ),
    ],
    "its_tables_work_on_any_trace_and_range_of_steps": [
        (QUILT, with_table(first_kernel), "On a recording of a CPU, .* the table 'patches'"),
        (QUILT, with_table(in_step_0), "with --steps 1, .*KeyError"),
        (QUILT, with_table(lambda trace: [1]), "it gave no DataFrame"),
        (QUILT, with_table(first_kernel, "steps"), "a second 'steps' table.*another name"),
    ],
    "its_tables_are_pure": [
        (MTIA, with_table(marking), "The table 'patches' changed trace.metadata"),
        (QUILT, counting(), "differs a second time"),
    ],
    "its_tables_can_be_written_in_every_format": [
        (QUILT, with_cells(1, "one"), "cannot be written as parquet"),
        (QUILT, with_cells(np.inf), "cannot be written as json"),
        (QUILT, with_cells({(1, 2): 3}), "as json"),
    ],
    "its_tables_can_be_computed_in_a_worker": [(QUILT, locking(), "cannot reach a worker")],
    "its_findings_can_be_replayed_and_read": [
        (QUILT, with_finding(events=[0, 2]), "a truth value for each row"),
        (QUILT, with_finding(factor=-1), "factor must be one number from 0 up"),
        (QUILT, with_finding(factor=2), "it can gain nothing"),
        (QUILT, with_finding(evidence=""), "has no evidence"),
        (QUILT, with_finding(fix=""), "has no fix"),
        (PYTORCH, replacing("findings", lambda: [ss.Fix("input", "")]), "has no text"),
        (MTIA, raising("findings"), f"{SET_ASIDE} stepscope_findings"),
    ],
    "its_commands_have_names_of_their_own": [
        (QUILT, with_command(print, "summary"), "'summary' is taken by stepscope itself"),
        (QUILT, with_command(print, "patches"), "'patches' is taken by a table of 'quilt'"),
    ],
    "its_commands_run_or_refuse_with_a_message": [
        (QUILT, with_command(lambda traces: traces[0].devices[0]), "fails on a recording of a CPU"),
        (QUILT, with_command(lambda words: words[0], takes="words"), "fails with the words"),
        (QUILT, with_command(lambda: "done", takes="nothing"), "which is no exit status"),
    ],
    "its_report_sections_work_on_any_trace_and_range_of_steps": [
        (QUILT, raising("report_sections"), f"{SET_ASIDE} stepscope_report_sections"),
        (QUILT, replacing("report_sections", lambda: [ss.ReportSection("", "a")]), "has no title"),
    ],
    "its_timelines_lie_within_the_trace": [
        (MTIA, with_timeline(name=["a"], start_ns=[10**9], end_ns=[10**9]), "'T' lies outside"),
        (MTIA, with_timeline(name=["a"]), "the plugin 'mtia'"),
    ],
    "no_hook_changes_its_input": [
        (MTIA, replacing("normalize_events", clearing_streams), "changed raw.events"),
        (QUILT, replacing("classify_events", shouting), "classify_events changed kinds"),
        (
            MTIA,
            replacing("derive_timelines", lambda trace: [] if marking(trace).empty else None),
            "changed trace.metadata",
        ),
    ],
    "no_hook_raises_on_any_trace": [
        *(
            (MTIA, raising(hook), f"{SET_ASIDE} stepscope_{hook}")
            for hook in (
                *("event_fields", "read_trace", "detect_vendor", "normalize_events", "trace_class"),
                *("detect_framework", "classify_events", "terms", "describe_batch", "analyses"),
                *("derive_timelines", "commands", "device_specs", "operator_costs"),
            )
        ),
        (MTIA, replacing("trace_class", lambda: FailingTrace), "its subclass of Trace: KeyError"),
    ],
    "it_changes_no_result_of_a_trace_that_is_not_its_own": [
        (MTIA, replacing("terms", lambda: {ss.Term.DERIVED_LINE: ".*"}), "It changes the steps"),
    ],
    "the_plugin_loads_and_has_a_sample": [
        (XPU, raising("sample"), f"{SET_ASIDE} stepscope_sample"),
        (ROCM, replacing("findings", lambda job: None), "set aside: a hook does not match"),
    ],
}


def contract_of(module, sample):
    return type("Contract", (PluginContract,), {"plugin": module, "samples": [sample]})()


def needs(contract, test):
    return inspect.signature(getattr(contract, f"test_{test}")).parameters


def run(contract, test, folder):
    given = {"sample": contract._subject.samples[-1], "tmp_path": folder}
    getattr(contract, f"test_{test}")(*map(given.get, needs(contract, test)))


@pytest.mark.parametrize(
    ("test", "plugin", "change", "message"),
    [
        pytest.param(test, *case, id=f"{test}-{case[0]}-{number}")
        for test, cases in BREAKS.items()
        for number, case in enumerate(cases)
    ],
)
def test_a_break_fails(test, plugin, change, message, monkeypatch, tmp_path):
    module, sample = target(plugin, tmp_path)
    hook, make = f"stepscope_{change[0]}", change[1]
    if (stand_in := make(getattr(module, hook, None))) is None:
        monkeypatch.delattr(module, hook)
    else:
        monkeypatch.setattr(module, hook, ss.hookimpl(stand_in), raising=False)

    with pytest.raises(AssertionError, match=message):
        run(contract_of(module, sample), test, tmp_path)


@pytest.mark.parametrize("plugin", [CUDA, NSIGHT, ROCPROF, MTIA])
def test_the_samples_that_no_other_contract_has_pass_unbroken(plugin, tmp_path):
    contract = contract_of(*target(plugin, tmp_path))

    for test, cases in BREAKS.items():
        if plugin in (case[0] for case in cases) and "sample" in needs(PluginContract, test):
            (folder := tmp_path / test).mkdir()
            run(contract, test, folder)


def test_each_test_of_the_contract_has_a_break():
    tests = {name.removeprefix("test_") for name in dir(PluginContract) if name.startswith("test_")}

    # test_contract.py breaks these.
    assert tests - set(BREAKS) == {
        "its_sample_has_the_known_figures",
        "the_plugin_can_be_sent_to_another_process",
    }
