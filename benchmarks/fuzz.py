"""Feeds a reader with damaged files, and looks for a traceback, a hang or runaway memory.

    python benchmarks/fuzz.py READER --minutes 10 --seed 1

Each input is a small valid file with a few random changes. It is loaded, and then given to the
summary or to tables. The outcome must be a result, or a refusal that names the file. The
first input of each kind of failure is saved with its traceback, and the exit status is 1.

    python benchmarks/fuzz.py --replay FILE...

gives saved inputs to every table.
"""

import argparse
import faulthandler
import random
import resource
import signal
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import stepscope
from fuzzing.targets import TARGETS
from stepscope import PluginError, Registry, StepscopeError

MOST_SECONDS = 10
MOST_RESIDENT_MB = 1000
_ADDRESS_SPACE = 6 * 2**30  # far above the resident limit, as allocators reserve more than they use


class Hang(BaseException):
    """No Exception, so that the code under test cannot catch it."""


def outcome_of(path: Path, views: Sequence[str], registry: Registry) -> str:
    """Return "loaded" or "refused". Anything that is raised is a failure."""
    try:
        traces = stepscope.TraceCollection(dict(stepscope.load(path, registry=registry)))
    except StepscopeError as error:
        _check_refusal(error)
        if path.name not in str(error):
            raise
        return "refused"
    for view in views:
        try:
            if view == "summary":
                text = str(stepscope.summary(traces, registry=registry))
            else:
                table = stepscope.table(view, traces, registry=registry)
                text = " ".join(table["message"]) if view == "diagnostics" else ""
        except StepscopeError as error:
            _check_refusal(error)
        else:
            if "' failed in " in text:
                raise PluginError(f"{view} reports a plugin's failure:\n{text}")
    return "loaded"


def _check_refusal(error: StepscopeError) -> None:
    # Every plugin here is ours, so its fault is too.
    if isinstance(error, PluginError) or isinstance(_root_of(error), MemoryError | Warning):
        raise error


def _root_of(error: BaseException) -> BaseException:
    return _root_of(error.__cause__) if error.__cause__ else error


def _kind_of(error: BaseException) -> str:
    """Name a failure by its class and by the last line of ours that it passed."""
    root = _root_of(error)
    frames = traceback.extract_tb(root.__traceback__)
    last = [*frames, *(one for one in frames if "/src/stepscope" in one.filename)][-1]
    return f"{type(root).__name__}-{Path(last.filename).stem}-{last.lineno}"


def _peak_mb() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def _on_alarm(*_: object) -> None:
    raise Hang(f"one input took over {MOST_SECONDS} s")


def attempt(path: Path, views: Sequence[str], registry: Registry) -> str | BaseException:
    limit_mb = max(MOST_RESIDENT_MB, _peak_mb())
    # A loop in native code never sees the alarm. Then the run ends, and leaves its input behind.
    faulthandler.dump_traceback_later(6 * MOST_SECONDS, exit=True)
    signal.alarm(MOST_SECONDS)
    try:
        outcome = outcome_of(path, views, registry)
        if _peak_mb() > limit_mb:
            raise MemoryError(f"the process grew to {_peak_mb()} MB")
    except (Exception, Hang) as error:
        return error
    finally:
        signal.alarm(0)
        faulthandler.cancel_dump_traceback_later()
    return outcome


def fuzz(reader: str, minutes: float, seed: int, folder: Path, registry: Registry) -> int:
    seeds, views = TARGETS[reader](folder), ["summary", *registry.analyses]
    counts: Counter[str] = Counter()
    kinds: Counter[str] = Counter()
    slowest, end = 0.0, time.monotonic() + 60 * minutes
    while time.monotonic() < end:
        chance = random.Random(f"{seed}/{counts.total()}")
        original = chance.choice(seeds)
        path = folder / f"input{original.suffix}"
        path.write_bytes(original.mutated(chance))
        started = time.monotonic()
        outcome = attempt(path, chance.sample(views, chance.choice([2, 2, 2, 10])), registry)
        slowest = max(slowest, time.monotonic() - started)
        counts[outcome if isinstance(outcome, str) else "failed"] += 1
        if not isinstance(outcome, str):
            kinds[kind := _kind_of(outcome)] += 1
            if kinds[kind] == 1:
                path.rename(saved := folder / f"{kind}{original.suffix}")
                (folder / f"{kind}.txt").write_text("".join(traceback.format_exception(outcome)))
                print(f"{saved}: {_root_of(outcome)!s:.150}", flush=True)
    print(
        f"{reader}, seed {seed}, {minutes:g} min: {counts.total()} inputs, {counts['loaded']} "
        f"loaded, {counts['refused']} refused, {counts['failed']} failed in {len(kinds)} ways; "
        f"slowest {slowest:.1f} s, peak {_peak_mb()} MB"
    )
    return counts["failed"]


def replay(paths: Sequence[Path], registry: Registry) -> int:
    failed = 0
    for path in paths:
        outcome = attempt(path, ["summary", *registry.analyses], registry)
        if not isinstance(outcome, str):
            failed += 1
            outcome = f"{_kind_of(outcome)}: {_root_of(outcome)!s:.150}"
        print(f"{path}: {outcome}")
    return failed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("reader", nargs="?", choices=TARGETS)
    what.add_argument("--replay", nargs="+", type=Path, metavar="FILE")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--output", type=Path, help="where inputs go (default: a temporary folder)")
    given = parser.parse_args()

    resource.setrlimit(resource.RLIMIT_AS, (_ADDRESS_SPACE, _ADDRESS_SPACE))
    signal.signal(signal.SIGALRM, _on_alarm)
    faulthandler.enable()
    warnings.simplefilter("error")
    warnings.simplefilter("ignore", stepscope.StepscopeWarning)  # damaged input should give it
    if given.replay:
        return int(replay(given.replay, Registry()) > 0)
    folder = given.output or Path(tempfile.mkdtemp(prefix="stepscope-fuzz-"))
    folder.mkdir(parents=True, exist_ok=True)
    print(f"Inputs go to {folder}", flush=True)
    return int(fuzz(given.reader, given.minutes, given.seed, folder, Registry()) > 0)


if __name__ == "__main__":
    sys.exit(main())
