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
