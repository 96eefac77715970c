"""The cache changes no result, is never stale, and can only cost time."""

import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import stepscope
from made_up_plugins import claiming
from places import RECORDINGS, STORED_EXPORTS
from stepscope.support.cache import entries, store
from stepscope.support.cache.folder import Folder, Key
from stepscope.support.cache.store import Cache
from trace_file import assert_same_trace, column, load_one

CUDA = RECORDINGS / "h100" / "precision_after.json.gz"
SOURCES = {
    "kineto": CUDA,
    "xplane": RECORDINGS / "jax",
    "job": RECORDINGS / "gloo" / "balanced",
    "export": STORED_EXPORTS / "version_1.parquet",
}
PLUGIN = """
import stepscope
from acme_helper import FAMILY

STEPSCOPE_API = 1

@stepscope.hookimpl
def stepscope_detect_vendor():
    return stepscope.Claim(100, "a test")

@stepscope.hookimpl
def stepscope_classify_events(kinds):
    print("classifying", file=__import__("sys").stderr)
    return kinds.assign(family=kinds["name"].map({"gemm": FAMILY}))
"""


@pytest.fixture
def path(file):
    file.annotation("turn", 0, 50)
    file.run("aten::mm", 0, 10, "gemm", 20, 30)
    return file.write()


def kernel_ns(command, path, *flags):
    result = command("kernels", path, "--format", "json", *flags)
    assert result.status == 0
    return result.json[0]["total_ns"]


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_a_cached_trace_is_the_fresh_one(source, reads, monkeypatch):
    monkeypatch.setattr(entries, "_LEAST_MAPPED", 0)
    for steps_only in (True, False):
        fresh = dict(stepscope.load(source, steps_only=steps_only))
        first = dict(stepscope.load(source, steps_only=steps_only, cache=True))
        reads.clear()

        second = dict(stepscope.load(source, steps_only=steps_only, cache=True))

        assert (reads, first.keys(), second.keys()) == ([], fresh.keys(), fresh.keys())
        for rank, trace in fresh.items():
            assert_same_trace(first[rank], trace)
            assert_same_trace(second[rank], trace)


def test_every_table_of_a_mapped_trace_is_the_fresh_one(reads, monkeypatch):
    monkeypatch.setattr(entries, "_LEAST_MAPPED", 0)
    fresh, _, cached = (stepscope.load(CUDA, cache=cache) for cache in (False, True, True))

    assert len(reads) == 2
    for name in stepscope.Registry(discover=False).analyses:
        tables = (stepscope.table(name, one) for one in (cached, fresh))
        pd.testing.assert_frame_equal(*tables, check_exact=True, obj=name)


def test_commands_share_one_entry_and_no_cache_skips_it(command, reads):
    fresh = command("summary", CUDA, "--no-cache")
    assert "nothing" in command("cache").out

    first, second, fewer = (command("summary", CUDA, *more) for more in ([], [], ["--steps", "4:"]))
    command("timelines", CUDA)

    assert (first, second, len(reads)) == (fresh, fresh, 2)
    assert fewer == command("summary", CUDA, "--steps", "4:", "--no-cache") != fresh
    assert len(reads) == 3


def test_the_library_caches_only_when_asked(path, cache_folder, tmp_path):
    load_one(path)
    load_one(path, cache=tmp_path / "mine")

    assert not cache_folder.exists()
    assert list((tmp_path / "mine").iterdir())


def test_a_file_changed_with_its_size_and_time_kept_is_read_again(command, path):
    before = path.stat()
    assert kernel_ns(command, path) == 10

    path.write_text(path.read_text().replace('"ts": 0.02, "dur": 0.01', '"ts": 0.02, "dur": 0.07'))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    assert path.stat().st_size == before.st_size
    assert kernel_ns(command, path) == 70


def test_a_file_changed_while_it_is_read_is_not_kept(path, cache_folder):
    cache = Cache(Folder())

    cache.remember([store.stamp_of(path)], "size", lambda: path.write_text("longer" * 999))

    assert not cache_folder.exists()


def test_a_changed_rule_or_option_is_followed(path, tmp_path):
    rules = tmp_path / "rules.toml"
    for family in ("attention", "collective"):
        rules.write_text(f'version = 1\n[[rule]]\nname = "gemm"\nfamily = "{family}"\n')
        assert column(load_one(path, rules=rules, cache=True).events, "family")["gemm"] == family

    for options in (
        {},
        {"step_marker": "mm"},
        {"step_marker": "turn"},
        {"vendor": "generic"},
        {"registry": stepscope.Registry(disable=["cuda"])},
    ):
        assert_same_trace(load_one(path, cache=True, **options), load_one(path, **options))


def test_nothing_is_kept_with_a_plugin_that_may_hold_state(path, cache_folder):
    assert load_one(path, registry=stepscope.Registry([claiming(100)]), cache=True).vendor == "acme"
    assert not cache_folder.exists()


def test_a_plugin_that_is_installed_or_edited_under_one_version_is_followed(
    command, path, tmp_path
):
    def family_and_whether_asked():
        arguments = [sys.executable, "-m", "stepscope", "kernels", path, "--format", "json"]
        settings = {"PYTHONPATH": str(site), "PYTHONDONTWRITEBYTECODE": "1"}
        done = subprocess.run(arguments, capture_output=True, check=True, env=os.environ | settings)
        return json.loads(done.stdout)[0]["family"], b"classifying" in done.stderr

    kernel_ns(command, path)
    (about := (site := tmp_path / "site") / "acme-1.dist-info").mkdir(parents=True)
    (about / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[stepscope]\nacme = acme\n")
    (site / "acme.py").write_text(PLUGIN)
    (site / "acme_helper.py").write_text("FAMILY = 'attention'")
    assert family_and_whether_asked() == ("attention", True)
    assert family_and_whether_asked() == ("attention", False)

    (site / "acme_helper.py").write_text("FAMILY = 'collective'")

    assert family_and_whether_asked() == ("collective", True)


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[: len(content) // 2],
        lambda content: content.replace(np.int64(30).tobytes(), np.int64(99).tobytes()),
    ],
    ids=["emptied", "cut", "a time changed"],
)
def test_a_damaged_entry_is_replaced(command, path, cache_folder, reads, damage):
    kernel_ns(command, path)
    for kept in cache_folder.iterdir():
        kept.write_bytes(damage(kept.read_bytes()))

    assert [kernel_ns(command, path), kernel_ns(command, path)] == [10, 10]
    assert len(reads) == 2


def test_an_entry_that_others_could_write_is_not_loaded(command, path, cache_folder, reads):
    kernel_ns(command, path)
    for kept in cache_folder.iterdir():
        kept.chmod(0o666)

    assert (kernel_ns(command, path), len(reads)) == (10, 2)


def test_a_cache_that_cannot_be_written_is_silent(command, path, monkeypatch):
    fresh = command("summary", path, "--no-cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(path))  # a file, which stops even root

    assert command("summary", path) == fresh


def test_a_full_disk_leaves_no_part_of_an_entry(command, path, cache_folder, monkeypatch):
    def write(parts, file):
        file.write(parts[0])
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(entries, "write", write)

    assert (kernel_ns(command, path), list(cache_folder.iterdir())) == (10, [])


def test_a_large_entry_is_written_while_the_command_goes_on(command, path, reads, monkeypatch):
    def write(*arguments, write=entries.write):
        writers.append(threading.current_thread())
        write(*arguments)

    writers = []
    monkeypatch.setattr(store, "_LEAST_IN_A_THREAD", 0)
    monkeypatch.setattr(entries, "write", write)

    kernel_ns(command, path, "--steps-only")
    (thread,) = set(writers) - {threading.main_thread()}
    thread.join()

    assert (kernel_ns(command, path), len(reads)) == (10, 1)


def test_runs_at_once_never_see_part_of_an_entry(cache_folder):
    def write_and_read(number):
        key = Key(*["0" * 16] * 5, "0" * 40)
        folder, parts = Folder(), entries.parts_of(key, np.full(200_000, number))
        with folder.writing(key, entries.size_of(parts)) as file:
            entries.write(parts, file)
        with folder.reading(key) as file:
            return len(set(entries.read(key, file)[::1000]))

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(write_and_read, range(40))) == {1}
    assert len(list(cache_folder.iterdir())) == 1


def test_past_the_cap_the_entry_used_longest_ago_goes(cache_folder, monkeypatch):
    monkeypatch.setenv("STEPSCOPE_CACHE_GB", "0.00025")
    cache, computed = Cache(Folder()), []

    for name, size in [*((one, 10**5) for one in "abacab"), ("huge", 10**6), ("a", 10**5)]:
        cache.remember([], name, lambda: computed.append(name) or bytes(size))  # noqa: B023
        for kept in cache_folder.iterdir():  # as if a minute passed
            os.utime(kept, (0, kept.stat().st_mtime - 60))

    assert computed == ["a", "b", "c", "b", "huge"]
    assert sum(one.stat().st_size for one in cache_folder.iterdir()) <= 250_000


def test_the_command_shows_and_clears_only_what_is_ours(command, path, cache_folder, monkeypatch):
    kernel_ns(command, path)
    (cache_folder / "notes.txt").write_text("mine")

    assert f"{cache_folder}\nHolds   2 entries" in command("cache").out
    assert "Removed 2 entries" in command("cache", "clear").out
    assert [one.name for one in cache_folder.iterdir()] == ["notes.txt"]

    monkeypatch.setenv("STEPSCOPE_CACHE_GB", "lots")
    assert "STEPSCOPE_CACHE_GB takes a number" in command("cache").err
