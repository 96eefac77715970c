"""Frameworks, which claim and classify beside the vendor."""

import pytest

import stepscope
from made_up_plugins import claiming, failures, plugin
from places import RECORDINGS, SHARED_TRACES
from stepscope import Claim, Family, Finding, Fix, Precision, Registry, Role, Rule, apply_rules
from trace_file import column, load_one, rows


def framework(name, *rules, claims=True, **hooks):
    return plugin(
        name,
        detect_framework=lambda self: Claim(1, "a test") if claims else None,
        classify_events=lambda self, kinds: apply_rules(rules, kinds),
        **hooks,
    )


@pytest.fixture
def mixed(file):
    file.step(1, 0, 1000)
    file.annotation("enumerate(DataLoader)#next", 0, 500)
    file.run("aten::mm", 500, 510, "nvjet_hsh_128x64", 520, 600)
    file.run("mine::mix", 600, 610, "mine_gemm_bf16", 620, 700)
    return file


def kernels(trace):
    return dict(rows(stepscope.table("kernels", trace), "name", "family"))


def test_a_framework_changes_its_own_kernels_and_the_vendors_rules_stay(mixed):
    mine = framework("mine", Rule("^mine_", Family.ATTENTION))

    trace = mixed.load(registry=Registry([mine]))

    assert (trace.vendor, trace.frameworks) == ("cuda", ("mine", "pytorch"))
    assert kernels(trace) == {"nvjet_hsh_128x64": "matmul", "mine_gemm_bf16": "attention"}
    assert column(stepscope.table("kernels", trace), "precision")["mine_gemm_bf16"] == "bf16"


def test_a_framework_that_makes_no_claim_is_not_asked(mixed):
    trace = mixed.load(registry=Registry([framework("mine", Rule("", Family.FFT), claims=False)]))

    assert trace.frameworks == ("pytorch",)
    assert set(kernels(trace).values()) == {"matmul"}


def test_claims_do_not_compete(mixed):
    first = framework("first", Rule("^mine_", Family.ATTENTION))
    second = framework(
        "second", Rule("^mine_", Family.SORT, Precision.FP8), Rule("^nvjet", Family.FFT)
    )

    trace = mixed.load(registry=Registry([first, second]))

    assert trace.frameworks == ("first", "second", "pytorch")
    assert kernels(trace) == {"nvjet_hsh_128x64": "fft", "mine_gemm_bf16": "attention"}
    assert column(stepscope.table("kernels", trace), "precision")["mine_gemm_bf16"] == "fp8"


@pytest.mark.parametrize("first", range(5))
def test_the_order_is_user_framework_vendor_built_in_generic(file, tmp_path, first):
    file.operator(name := "enumerate(DataLoader)#next", 0, 10)
    roles = [Role.HOST_COLLECTIVE, Role.GARBAGE_COLLECTION, Role.ANNOTATION]
    (rules := tmp_path / "rules.toml").write_text(
        "[[rule]]\nname = 'next'\nrole = 'host_collective'"
    )
    # The vendor is given first, so pluggy would ask it first.
    plugins = [
        claiming(99, classify_events=lambda self, kinds: apply_rules([Rule("", roles[2])], kinds)),
        framework("mine", Rule("", roles[1])),
    ][: max(3 - first, 0)]
    registry = Registry(plugins, disable=["stepscope.pytorch"] if first == 4 else [])

    events = file.load(registry=registry, rules=None if first else rules).events

    expected = [*roles, Role.DATA_LOADER, Role.OPERATOR][first]
    assert events.loc[events["name"] == name, "role"].tolist() == [expected]


@pytest.mark.parametrize(("claims", "fix"), [(True, "The framework's."), (False, "The vendor's.")])
def test_a_frameworks_fix_outranks_the_vendors_where_it_claims(mixed, claims, fix):
    vendor = claiming(99, findings=lambda self: [Fix("input", "The vendor's.")])
    mine = framework(
        "mine", claims=claims, findings=lambda self: [Fix("input", "The framework's.")]
    )

    found = stepscope.table("findings", mixed.load(registry=Registry([vendor, mine])))

    assert column(found, "fix", by="code")["input"] == fix


def test_with_no_framework_the_advice_names_none(file):
    file.event("input_stage", "fetch", 0, 100)
    file.metadata["schemaVersion"] = None
    bare = bytes(file).replace(b'"schemaVersion": null, ', b"")

    trace = load_one(bare)

    assert trace.frameworks == ()
    assert (
        stepscope.table("findings", trace)["fix"].item().startswith("Load in parallel and ahead.")
    )


def test_a_framework_is_no_vendor(mixed):
    with pytest.raises(stepscope.StepscopeError, match="no vendor 'mine'"):
        mixed.load(registry=Registry([framework("mine")]), vendor="mine")


def test_a_users_plugin_may_have_the_name_of_a_built_in_framework(mixed):
    trace = mixed.load(registry=Registry([framework("pytorch", Rule("^mine_", Family.SORT))]))

    assert (trace.frameworks, kernels(trace)["mine_gemm_bf16"]) == (("pytorch",), "sort")


def test_a_framework_that_fails_leaves_the_others(mixed):
    faulty = plugin(
        "faulty", detect_framework=lambda self: Claim(1, ""), classify_events=lambda self: 1 / 0
    )

    trace = mixed.load(registry=Registry([faulty, framework("mine", Rule("^mine_", Family.SORT))]))

    assert (trace.vendor, trace.frameworks) == ("cuda", ("mine", "pytorch"))
    assert kernels(trace)["mine_gemm_bf16"] == "sort"
    assert "'faulty' failed in stepscope_classify_events" in failures(trace)


@pytest.mark.parametrize("extension", ["json", "xplane.pb", "parquet"])
def test_an_export_keeps_a_frameworks_answers_without_its_plugin(mixed, tmp_path, extension):
    mine = framework("mine", Rule("^mine_", Family.COLLECTIVE), Rule("^mine::", Role.DATA_LOADER))
    trace = mixed.load(registry=Registry([mine]))
    stepscope.export(trace, path := tmp_path / f"export.{extension}")

    again = load_one(path)

    assert stepscope.table("devices", again)["communication_ns"].tolist() == [80]
    assert stepscope.table("steps", again).equals(stepscope.table("steps", trace))


def test_an_export_has_the_frameworks_of_its_recording(mixed, tmp_path):
    registry = Registry([framework("mine", Rule("^mine_", Family.SORT))])
    stepscope.export(mixed.load(registry=registry), tmp_path / "export.parquet")

    trace = load_one(tmp_path / "export.parquet", registry=registry)

    assert (trace.frameworks, kernels(trace)["mine_gemm_bf16"]) == (("mine", "pytorch"), "sort")


@pytest.mark.parametrize(
    ("path", "frameworks"),
    [
        (RECORDINGS / "h100/compiled.json.gz", ("pytorch",)),
        (RECORDINGS / "h100/jax.xplane.pb", ("xla",)),
        (RECORDINGS / "tensorflow_loop", ("xla",)),
        *(
            pytest.param(SHARED_TRACES / name, (engine, "pytorch"), marks=pytest.mark.shared)
            for name, engine in (
                ("cuda/b200_vllm.json.gz", "vllm"),
                ("rocm/sglang_decode.json.gz", "sglang"),
            )
        ),
    ],
)
def test_the_built_in_frameworks_claim_their_recordings(path, frameworks):
    assert load_one(path).frameworks == frameworks


def test_a_finding_with_nothing_to_replay_is_listed_last_with_no_gain(mixed, command, tmp_path):
    mine = plugin(findings=lambda self: [Finding("debug", "It checks.", "Turn that off.")])
    trace = mixed.load(registry=Registry([mine]))

    found = stepscope.table("findings", trace)
    stepscope.report(trace, tmp_path / "report.html")

    assert rows(found, "code", "gain_ns", "gain_share")[-1] == ("debug", None, None)
    assert rows(found, "code", "gain_ns")[0] == ("input", 500)
    assert "gain not known" in " ".join(stepscope.summary(trace).split())
    assert "gain not known" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_tensorflows_ops_are_known_in_a_file_of_another_writer(file):
    file.run("Conv2D", 0, 10, "mystery", 20, 30)

    trace = file.load()

    assert ("xla" in trace.frameworks, kernels(trace)) == (True, {"mystery": "convolution"})


def test_a_profile_with_no_host_is_still_xlas(xplane):
    xplane.kernel("mystery", 0, 10, tf_op="model/random:RandomUniform")

    trace = xplane.load()

    assert (trace.frameworks, kernels(trace)) == (("xla",), {"mystery": "random"})
