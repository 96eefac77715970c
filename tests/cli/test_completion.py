"""What a shell is offered, asked as bash asks it."""

import pytest


@pytest.fixture
def offered(command, monkeypatch):
    def complete(line):
        monkeypatch.setenv("_STEPSCOPE_COMPLETE", "complete_bash")
        monkeypatch.setenv("COMP_WORDS", f"stepscope {line}")
        monkeypatch.setenv("COMP_CWORD", str(len(f"{line}.".split())))
        result = command()
        assert (result.status, result.err) == (0, "")
        return sorted(result.out.split())

    return complete


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("st", ["stacks", "steps", "stragglers"]),
        ("su", ["summary"]),
        ("kernels --so", ["--sort"]),
        ("kernels --by ", ["family", "name"]),
        ("summary --format j", ["json"]),
        ("kernels tra", []),  # the shell then offers files
        ("nothing --zz", []),
    ],
)
def test_commands_tables_flags_and_choices(offered, line, expected):
    assert offered(line) == expected


def test_completing_runs_no_plugin_file(offered, tmp_path):
    (plugin := tmp_path / "plugin.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")

    assert offered(f"kernels --plugin {plugin} --so") == ["--sort"]
    assert not (tmp_path / "ran").exists()
