"""Plugins made of a few functions."""

from importlib import metadata
from types import SimpleNamespace

from stepscope import Claim, Registry, Trace, hookimpl


def plugin(name="acme", api=1, **hooks):
    marked = {f"stepscope_{hook}": hookimpl(function) for hook, function in hooks.items()}
    return type(name, (), {"STEPSCOPE_NAME": name, "STEPSCOPE_API": api, **marked})()


def claiming(strength, name="acme", **hooks):
    return plugin(name, detect_vendor=lambda self: Claim(strength, "a test"), **hooks)


def only(*plugins):
    return Registry(plugins, discover=False)


def problems(registry):
    return {status.name: status.problem for status in registry.plugins if status.problem}


def install(monkeypatch, **loaders):
    entries = [
        SimpleNamespace(name=name, value=name, dist=None, load=load)
        for name, load in loaders.items()
    ]
    monkeypatch.setattr(metadata, "entry_points", lambda group: entries)


def failures(result):
    """Return what a trace's or a table's diagnostics say of plugins that were set aside."""
    if isinstance(result, Trace):
        return " ".join(one.message for one in result.diagnostics if one.code == "plugin_set_aside")
    said = result.attrs["diagnostics"]
    return " ".join(one["message"] for one in said if one["code"] == "plugin_set_aside")
