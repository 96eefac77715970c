"""Plugins that were written for the released core still load, and pass the stricter contract."""

import shutil

import pytest

from places import ROOT
from plugin_package import as_if_installed, passed_tests


@pytest.mark.slow
def test_released_plugins_pass_their_own_tests(tmp_path):
    copy = shutil.copytree(ROOT / "tests/data/plugins/released", tmp_path / "released")
    path = as_if_installed(copy / "stepscope-acme", tmp_path / "site")

    passed = passed_tests(".", cwd=copy, path=[*path, copy / "mtia", copy / "hooks"])

    linked = [one.split("/")[0] for one in passed if "test_work_is_linked_to_its_launches" in one]
    assert linked == ["hooks", "mtia", "stepscope-acme"]
    assert any("test_a_cut_off_file" in one for one in passed)
    assert any("test_the_installed_plugin_is_found" in one for one in passed)
