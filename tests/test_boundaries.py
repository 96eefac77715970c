import ast
import re
import subprocess
import sys

import pytest

import stepscope
from places import ROOT

CORE = ROOT / "core" / "src" / "stepscope"
# The invented vendor of the plugin template has a call named copyAsync.
VENDOR_WORD = re.compile(
    r"(?i:cuda|cupti|cudnn|cublas|cutlass|nvidia|nvtx|nsight|[nrx]ccl|oneccl|xpu|sycl|rocm|ascend(?!ing)|hccl|aclnn|"
    r"(?<![a-z])(hip|tpu|amd|intel|mtia)(?![a-z])|"
    r"corr_id|wait_on_|\.kd\b|sp3asm|binwino|cf32|cijk|per SM|achieved occ|registers per|ptop\b)|"
    r"(?<!copy)Async(?![A-Za-z])"
)
FRAMEWORK_WORD = re.compile(
    r"aten::|c10d?::|autograd|torch\b|Optimizer|ProfilerStep|nn\\?\.Module|record_param|gloo|"
    r"jvp|gradient_tape|jax\b|tensorflow|keras|triton|Input [A-Za-z]+$|Sequence number"
)
# These may know frameworks: the plugins, the readers, the recorder and the builder of samples.
KNOW_FRAMEWORKS = ("builtin/", "formats/", "recording/", "testing/")
MAY_NAME_FRAMEWORKS = {
    "support/wording.py": "it shortens names for display, and no result depends on that",
    "session/discovery.py": "it passes over the files that profilers write beside their traces",
}
ASK_FOR_TERMS = ("model/", "hooks/", "pipeline/", "analysis/", "replay/", "advice/")

SEARCHES = {"compile", "search", "match", "fullmatch", "findall", "finditer", "sub", "contains"}
CUTS = {"startswith", "endswith", "removeprefix", "removesuffix", "partition", "rpartition"}
# The only files that may search a text for words of their own, and whose words those are.
OWN_SYNTAX = {
    "model/terms.py": "the names of terms",
    "hooks/manager.py": "the names of hooks",
    "pipeline/user_rules.py": "the names of event types",
    "pipeline/export_stages.py": "the codes of diagnostics",
    "model/serving_steps.py": "the phases of a Batch",
    "analysis/collectives/facts.py": "C++'s syntax",
    "analysis/peaks.py": "the user's --device-spec",
    "analysis/tables/phases.py": "the English words in a user's annotations",
    "analysis/tables/stacks.py": "the address in a Python object's name",
    "analysis/tables/stragglers.py": "the names of our columns",
    "advice/evidence.py": "the keys of our facts",
    "advice/finders/subject.py": "the suffix of Python files",
    "replay/scales.py": "the user's --scale",
}


def sources(*kinds):
    found = {
        one.relative_to(CORE).as_posix(): one.read_text(encoding="utf-8")
        for kind in kinds
        for one in CORE.rglob(f"*.{kind}")
    }
    assert found
    return found.items()


def texts_in(node, constants=None):
    """Yield the literals in an expression, with those of the module's constants that it names."""
    for part in ast.walk(node):
        if isinstance(part, ast.Constant) and isinstance(part.value, str):
            yield part.value
        elif isinstance(part, ast.Name) and part.id in (constants or {}):
            yield from texts_in(constants[part.id])


def framework_texts(code):
    """Return the literals with a framework's word, apart from docstrings and sentences."""
    tree = ast.parse(code)
    docstrings = {
        one.value.value
        for one in ast.walk(tree)
        if isinstance(one, ast.Expr) and isinstance(one.value, ast.Constant)
    }
    return [
        text
        for text in texts_in(tree)
        if FRAMEWORK_WORD.search(text) and text not in docstrings and len(text.split()) < 4
    ]


def looked_for(node):
    """Return what a node looks for in the events' names or args, and what in any other text."""
    match node:
        case ast.Call(ast.Name("matching" | "among"), [_, ast.Constant("name"), *wanted]):
            return wanted, []
        case ast.Call(ast.Name("named"), [_, wanted]):
            return [wanted], []
        case ast.Call(ast.Attribute(store, "distinct"), [_, keys]) if "arg" in ast.unparse(store):
            return [keys], []
        case ast.Call(ast.Attribute(owner, "get"), [key, *_]) | ast.Subscript(owner, key):
            is_key = isinstance(key, ast.Constant | ast.Name | ast.JoinedStr | ast.IfExp)
            return [key] * (is_key and ast.unparse(owner).endswith("args")), []
        case ast.Compare(text, [ast.In() | ast.NotIn()], [ast.Name("name" | "args" | "op")]):
            return [], [text]
        case ast.Compare(left, _, rights) if re.search(
            r"(events|nodes|work)\['name'\]$", ast.unparse(left)
        ):
            return rights, []
        case ast.Call(ast.Attribute(owner, method), [wanted, *_]) if method in SEARCHES | CUTS:
            is_term = ast.unparse(owner).endswith("terms")
            is_pattern = method in SEARCHES and not re.search(r"\b(re|str)$", ast.unparse(owner))
            return [], [wanted] * (not is_term and not is_pattern)
    return [], []


def matched_words(code, has_own_syntax=False):
    """Return the literals with letters that the code matches, whoever's words they are."""
    tree = ast.parse(code)
    constants = {
        name.id: one.value
        for one in tree.body
        if isinstance(one, ast.Assign)
        for name in ast.walk(one.targets[0])
        if isinstance(name, ast.Name)
    }
    return [
        text
        for in_events, elsewhere in map(looked_for, ast.walk(tree))
        for wanted in in_events + ([] if has_own_syntax else elsewhere)
        for text in texts_in(wanted, constants)
        if re.search(r"(?<!\\)[A-Za-z]", text) and text != "name"
    ]


def test_the_core_names_no_vendor():
    # The serving engines name their graph settings like this on every vendor's devices.
    found = [
        (name, re.sub(r"cuda-?graph", "", code) if name == "builtin/serving_fixes.py" else code)
        for name, code in sources("py", "template", "html", "css", "js")
    ]

    assert [(name, word[0]) for name, code in found for word in VENDOR_WORD.finditer(code)] == []


def test_only_plugins_and_readers_hold_the_words_of_frameworks():
    assert [
        (name, text)
        for name, code in sources("py")
        if not name.startswith((*KNOW_FRAMEWORKS, *MAY_NAME_FRAMEWORKS))
        for text in framework_texts(code)
    ] == []


def test_analyses_match_no_words_of_their_own():
    assert [
        (name, text)
        for name, code in sources("py")
        if name.startswith(ASK_FOR_TERMS)
        for text in matched_words(code, name in OWN_SYNTAX)
    ] == []


def test_each_file_that_is_excused_has_syntax_of_its_own():
    code = dict(sources("py"))

    assert [name for name in OWN_SYNTAX if not matched_words(code[name])] == []


def test_each_term_is_asked_for_and_has_words():
    asking = "".join(code for name, code in sources("py") if name.startswith(ASK_FOR_TERMS))
    terms = stepscope.Registry().hooks.terms()

    assert set(re.findall(r"\bTerm\.([A-Z_]+)", asking)) == {one.name for one in stepscope.Term}
    assert [one for one in stepscope.Term if not terms[one]] == []


@pytest.mark.parametrize(
    ("code", "word"),
    [
        ("key.endswith({})", "_event_record_corr_id"),
        ("work['name'].str.removesuffix({})", ".kd"),
        ("_SHORTCUT = 'fft|' + {}\nmatching(work, 'name', _SHORTCUT)", "Sp3AsmConv"),
        ("_KEYS = [{}]\ntrace.arg_store.distinct(records, [*_KEYS])", "warps per SM"),
        ("~matching(events, 'name', {})", "Async"),
    ],
)
def test_the_checks_catch_a_part_of_a_name_whether_or_not_it_is_listed(code, word):
    assert VENDOR_WORD.search(code.format(repr(word)))
    assert word in matched_words(code.format(repr(word)))
    assert "acme" in matched_words(code.format("'acme'"))


@pytest.mark.parametrize(
    "code", ["args.get('acme')", "one.args['acme']", "'acme' in name", "re.compile('acme')"]
)
def test_the_check_catches_other_ways_to_match(code):
    assert matched_words(code) == ["acme"]


def test_a_framework_may_be_mentioned_but_not_matched():
    code = '"""Such as aten::mm."""\nHINT = "Record it with torch.profiler."\nOWN = "^aten::"'

    assert framework_texts(code) == ["^aten::"]


def imported_by(code):
    script = f"import atexit, sys; atexit.register(lambda: print(*sys.modules)); {code}"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    return set(result.stdout.decode().splitlines()[-1].split())


def test_help_loads_no_plugin_and_no_pandas():
    modules = imported_by("from stepscope.cli.app import app; app(['--help'])")

    assert "typer" in modules
    assert not {"stepscope_cuda", "stepscope_xpu", "pandas"} & modules


def test_a_plain_summary_loads_neither_pydantic_nor_the_rules_of_other_vendors():
    sample = ROOT / "core" / "src" / "stepscope" / "samples" / "slow_loader.json.gz"
    modules = imported_by(f"from stepscope.cli.app import app; app(['summary', {str(sample)!r}])")

    assert "stepscope_rocm" in modules
    assert not {"pydantic", "stepscope_ascend.rules", "stepscope_rocm.device_work"} & modules


def test_the_library_loads_no_terminal_plotting_or_framework_code():
    sample = ROOT / "core" / "src" / "stepscope" / "samples" / "slow_loader.json.gz"
    modules = imported_by(
        f"from stepscope import *; import stepscope.testing; table('steps', load({str(sample)!r}))"
    )

    assert "stepscope_cuda" in modules
    assert (
        not {"typer", "click", "rich", "plotly", "jinja2", "matplotlib", "torch", "jax", "pytest"}
        & modules
    )
