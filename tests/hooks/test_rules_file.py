import re

import pytest

import stepscope
from places import RECORDINGS, ROOT
from stepscope import Family, Precision, Role, table
from trace_file import column, counts, load_one, recorded

VERSION_1 = ROOT / "tests" / "data" / "rules" / "version_1.toml"


@pytest.fixture
def job(file):
    for step in (0, 1):
        at = 1000 * step
        file.annotation(f"iteration {step + 5}", at, at + 1000)
        file.annotation("fetch batch", at, at + 200)
        file.annotation("augment", at + 200, at + 290)
        file.kernel("my_fused_block_gemm", at + 300, at + 600, file.call(at + 290, at + 295))
        file.kernel("ring_exchange", at + 600, at + 700, file.call(at + 295, at + 300))
        # PyTorch repeats an annotation on the stream.
        file.kernel("fetch batch", at + 700, at + 1000, category="gpu_user_annotation")
    return file


@pytest.fixture
def rules(tmp_path):
    def write(text, encoding="utf-8"):
        (path := tmp_path / "mine.toml").write_text(text, encoding)
        return path

    return write


def assert_classified(traces):
    parts = [
        "step",
        "input_ns",
        "host_compute_ns",
        "compute_16_ns",
        "device_collectives_ns",
        "other_ns",
    ]

    assert table("steps", traces)[parts].to_numpy().tolist() == [
        [5, 200, 90, 300, 100, 300],
        [6, 200, 90, 300, 100, 300],
    ]
    assert column(table("kernels", traces), "family")["my_fused_block_gemm"] == "attention"


def test_a_file_of_version_1_keeps_its_meaning(job):
    trace = job.load(rules=VERSION_1)

    assert_classified(trace)
    assert "unused_rules" not in counts(trace)


def test_the_example_in_the_docs_works_from_the_command_as_windows_saves_it(job, rules, command):
    page = (ROOT / "docs" / "reference" / "rules.md").read_text()
    path = rules(re.search(r"(?s)```toml\n(.*?)```", page)[1].replace("\n", "\r\n"), "utf-8-sig")

    rows = command("steps", job.write(), "--rules", path, "--format", "json").json

    assert [row["input_ns"] for row in rows] == [200, 200]
    values = {*Family, *Precision, *Role} - {Role.DERIVED, Role.CONTEXT}
    assert [value for value in values if f"`{value}`" not in page] == []


@pytest.mark.slow
@pytest.mark.parametrize("format", ["json", "xplane.pb", "parquet"])
def test_an_export_keeps_what_the_rules_said_and_takes_rules_itself(job, tmp_path, format, rules):
    with_rules, without = tmp_path / f"with.{format}", tmp_path / f"without.{format}"
    stepscope.export(job.load(rules=VERSION_1), with_rules)
    stepscope.export(job.load(), without)

    assert_classified(stepscope.load(with_rules))
    assert_classified(stepscope.load(without, rules=VERSION_1))
    other = rules("[[rule]]\nname = 'ring'\nfamily = 'sort'")
    assert table("devices", stepscope.load(with_rules, rules=other))["communication_ns"][0] == 0


def test_the_first_file_wins_and_a_rule_that_decides_nothing_is_named(job, rules):
    first = rules(
        "[[rule]]\nname = 'ring'\nfamily = 'sort'\n[[rule]]\nname = 'typo'\nrole = 'copy'"
    )

    trace = job.load(rules=[first, VERSION_1])

    (unused,) = (one for one in trace.diagnostics if one.code == "unused_rules")
    assert column(table("kernels", trace), "family")["ring_exchange"] == "sort"
    assert (unused.count, unused.warning) == (2, True)
    assert "rule 2 (name = 'typo')" in unused.message


def test_a_category_that_no_plugin_knows_can_be_given_a_role(file, rules, tmp_path):
    file.kernel("blur", 0, 50, category="NPU_Task", device=3)

    stepscope.export(file.load(), exported := tmp_path / "export.json")

    trace = file.load(rules=(path := rules("[[rule]]\ncategory = 'NPU_Task'\nrole = 'kernel'")))

    assert column(table("devices", trace), "busy_ns", by="device") == {3: 50}
    assert counts(load_one(exported, rules=path))["work_without_device"] == 1


def test_a_kernel_inherits_the_family_of_an_annotation(file, rules):
    file.annotation("my attention", 0, 10)
    file.kernel("k17", 10, 20, file.call(1, 2))

    kernels = table(
        "kernels", file.load(rules=rules("[[rule]]\nname = '^my'\nfamily = 'attention'"))
    )

    assert kernels["family"].tolist() == ["attention"]


def test_a_new_role_brings_its_own_type(rules):
    path = rules("[[rule]]\nname = '^PjitFunction'\nrole = 'data_loader'")

    events = recorded(load_one(RECORDINGS / "jax", rules=path))

    assert set(events[events["name"].str.startswith("PjitFunction")]["type"]) == {110}


GOOD = "[[rule]]\nname = 'a'\nfamily = 'sort'\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            GOOD + "[[rule]]\nname = 'b'\nfamily = 'normalization'",
            r"rule 2 \(name = 'b'\).*'normalisation'\?",
        ),
        (GOOD + "[[rule]]\nname = 'b'\nfamly = 'sort'", r"rule 2 .*key 'famly'.*'family'\?"),
        (
            GOOD + "[[rule]]\nname = '(b'\nrole = 'copy'",
            r"rule 2 \(name = '\(b'\).*regular expression",
        ),
        (GOOD + "[[rule]]\nname = 'b'\ntype = 140", r"rule 2 .*must be text"),
        (GOOD + "[[rule]]\nname = 'b'\nrole = 'context'", r"rule 2 .*unknown role"),
        (GOOD + "[[rule]]\nname = 'b'", r"rule 2 .*says nothing"),
        (GOOD + "[[rule]]\nrole = 'kernel'", r"rule 2 .*matches everything"),
        ('[[rule]]\nname = "\\d"', r"line 2.*single quotes"),
        ("[[rules]]\nname = 'a'", r"'rules'.*'rule'\?"),
        ("[rule]\nname = 'a'", r"\[\[rule\]\]"),
        ("", r"\[\[rule\]\]"),
        (GOOD + "[[rule]]\nname = ''\nrole = 'kernel'", r"rule 2 .*matches everything"),
        ("version = '1'\n" + GOOD, r"must be a number"),
        ("version = 2\n" + GOOD, r"version 2.*Upgrade"),
    ],
)
def test_a_wrong_rule_is_named(job, rules, command, text, message):
    result = command("kernels", job.write(), "--rules", path := rules(text))

    assert result.status == 2
    assert str(path) in result.err
    assert re.search(message, result.err)


def test_a_file_that_cannot_be_read_is_named(job, rules, tmp_path):
    for path, cause in {rules(GOOD, "utf-16"): "UTF-8", tmp_path / "none.toml": "No such"}.items():
        with pytest.raises(stepscope.StepscopeError, match=f"{path.name}.*{cause}"):
            job.load(rules=path)


def test_new_rules_on_an_export_give_what_they_give_on_the_original(file, rules, tmp_path):
    file.annotation("my sync", 0, 10)
    file.kernel("ring_exchange", 10, 20, file.call(1, 2))
    file.kernel("fused_add", 20, 50, file.call(3, 4))
    trace = file.load(rules=VERSION_1)
    stepscope.export(trace, whole := tmp_path / "whole.json")
    stepscope.export(stepscope.algebra.aggregate(trace), edited := tmp_path / "edited.json")
    new = rules("[[rule]]\nname = 'my sync'\nrole = 'collective_annotation'")

    assert table("devices", load_one(whole, rules=new))["communication_ns"].tolist() == [40]
    assert "rules_on_edited" in counts(load_one(edited, rules=new))


def test_a_field_that_does_not_apply_to_what_its_rule_matches_is_named(job, rules):
    path = rules("[[rule]]\nname = 'augment'\nfamily = 'sort'\nprecision = 'bf16'")

    (unused,) = (one for one in job.load(rules=path).diagnostics if one.code == "unused_rules")

    assert "the precision of rule 1" in unused.message


def test_the_output_never_replaces_the_rules(job, rules, command):
    result = command("summary", job.write(), "--rules", path := rules(GOOD), "-o", path)

    assert (result.status, path.read_text()) == (2, GOOD)
