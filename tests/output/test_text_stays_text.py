import csv
import io

import pytest


def named(file, name):
    file.metadata["deviceProperties"] = [{"id": 0, "name": name}]
    file.frame(f"nn.Module: {name}", 0, 12)
    file.annotation(name, 0, 11)
    file.operator(name, 0, 10)
    file.kernel(name, 20, 30, file.call(2, 4))
    file.call(5, 6, "cudaDeviceSynchronize")
    file.event(name, name, 0, 10)
    return file.write()


@pytest.mark.slow
@pytest.mark.parametrize(
    "view",
    [
        *("summary", "pies", "kernels", "operators", "devices", "gaps", "launches", "syncs"),
        *("modules", "annotations", "stacks", "roofline", "critical-path"),
    ],
)
def test_a_terminal_gets_no_markup_or_control_codes(command, file, view):
    result = command(view, named(file, "[/red]:fire:\x1b[2J\x07\u202e"), columns=200)

    assert r"[/red]:fire:\x1b[2J\x07\u202e" in result.out
    assert not set("\x1b\x07\u202e") & set(result.out + result.err)


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", ' =HYPERLINK("x", "y")'])
def test_a_spreadsheet_gets_no_formula(command, file, name):
    text = command("kernels", named(file, name), "--format", "csv").out

    assert [row["name"] for row in csv.DictReader(io.StringIO(text))] == [f"'{name}"]


def test_markdown_gets_no_html_and_keeps_its_columns(command, file):
    text = command("kernels", named(file, "f<img>|[a](b)\n"), "--format", "markdown").out

    assert r"| f\<img\>\|\[a\](b)\\n |" in text


def test_json_keeps_a_name_exactly(command, file):
    name = '=é\x1b"\\<b>'

    assert command("kernels", named(file, name), "--format", "json").json[0]["name"] == name


def test_a_files_name_stays_text_in_messages(command, file, tmp_path):
    name = "[red]\x1b]8;;x\x07\u202e\r\nerror: forged"
    path = named(file, "k").rename(tmp_path / name)

    results = [
        command("summary", path),
        command("summary", tmp_path / f"missing{name}"),
        command("diff", path, path, path),
        command("export", path, "-o", tmp_path / f"{name}.json"),
        command("new-plugin", "acme", "-o", tmp_path / f"plugin{name}"),
    ]

    for text in (result.out + result.err for result in results):
        assert r"[red]\x1b]8;;x\x07\u202e" in text
        assert not set("\x1b\x07\u202e\r") & set(text)
        assert "\nerror: forged" not in text


def test_a_diff_in_markdown_escapes_names_in_rows_and_warnings(command, file, tmp_path):
    base = named(file, "<b>|").rename(tmp_path / "<i>.json")
    file.events.clear()

    text = command("diff", base, named(file, "<u>\x1b"), "--format", "markdown").out

    assert all(name in text for name in (r"\<b\>\|", r"\<i\>.json", r"\<u\>\\x1b"))
    assert not any(markup in text for markup in ("<b>", "<i>", "<u>", "\x1b"))


def test_a_tab_or_return_cannot_hide_a_formula(command, file):
    text = command("kernels", named(file, "\t\r=1+1"), "--format", "csv").out

    assert [row["name"] for row in csv.DictReader(io.StringIO(text))] == [r"\t\r=1+1"]
