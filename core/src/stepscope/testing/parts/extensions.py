"""What a plugin's findings, commands, report sections and timelines must do."""

import io
from collections import Counter
from contextlib import chdir, redirect_stdout
from pathlib import Path

import numpy as np

from stepscope.hooks.analysis import Command
from stepscope.hooks.blame import cause
from stepscope.hooks.declarations import Finding, Fix
from stepscope.hooks.manager import GENERIC
from stepscope.model.remedies import USUAL
from stepscope.model.trace import Trace
from stepscope.session.request import OWN_TABLES, RESERVED, Selection, offered
from stepscope.support.errors import PluginError, StepscopeError
from stepscope.testing.parts.base import Part, check
from stepscope.testing.parts.tables import last_step_of
from stepscope.testing.subject import explaining


class ExtensionPart(Part):
    @check("findings")
    def test_its_findings_can_be_replayed_and_read(self) -> None:
        subject = self._subject
        for what, source in subject.every_trace():
            with explaining(what):
                traces = subject.loaded(source)
                answers = [
                    (plugin, one)
                    for trace in traces.values()
                    for plugin, said in subject.hooks.findings(trace, [subject.name, GENERIC])
                    for one in said
                ]
                own = [one for plugin, one in answers if plugin == subject.name]
                if any(isinstance(one, Finding) for one in own):
                    subject.table("findings", traces)
            worded = {*USUAL, *(one.code for _, one in answers if isinstance(one, Fix))}
            for one in own:
                _check_advice(one, worded)

    @check("commands")
    def test_its_commands_have_names_of_their_own(self) -> None:
        from typer.main import get_group  # the library itself loads no terminal code

        from stepscope.cli.app import app

        subject, hooks = self._subject, self._subject.installed.hooks.isolating()
        owners = dict.fromkeys([*get_group(app).commands, *RESERVED], "stepscope itself")
        for name, request in offered(hooks).items():
            if request.plugin != OWN_TABLES:
                owners.setdefault(name, f"a table of {request.plugin!r}")
        for plugin, declared in hooks.surviving(hooks.commands):
            if plugin != subject.name:
                owners |= {one.name: f"a command of {plugin!r}" for one in declared}
        for name, count in Counter(one.name for one in self._commands()).items():
            owner = owners.get(name, "another of its commands" if count > 1 else None)

            assert owner is None, (
                f"The name of its command {name!r} is taken by {owner}. "
                f"Choose another, such as {subject.name}-{name}."
            )

    @check("commands")
    def test_its_commands_run_or_refuse_with_a_message(self, tmp_path: Path) -> None:
        subject = self._subject
        for command in self._commands():
            if (words := self.command_words.get(command.name, ())) is None:
                continue
            if command.takes == "traces":
                for what, source in subject.every_trace():
                    _run(command, f"on {what}", tmp_path, subject.loaded(source))
            elif command.takes == "words":
                _run(command, f"with the words {list(words)}", tmp_path, list(words))
            else:
                _run(command, "with no arguments", tmp_path)

    @check("report_sections")
    def test_its_report_sections_work_on_any_trace_and_range_of_steps(self) -> None:
        from stepscope.reporting.plugin_sections import sections_of

        subject = self._subject
        for what, source in subject.every_trace():
            with explaining(what):
                traces = subject.loaded(source)
            for steps in dict.fromkeys((None, last_step_of(traces))):
                hooks, trace = subject.hooks.isolating(), next(iter(traces.values()))
                with explaining(f"{what}, with --steps {steps.start}" if steps else what):
                    sections = sections_of(traces.session, Selection(steps=steps), trace, hooks)
                    subject.check_not_set_aside(hooks.set_aside.values())

                assert all(one.title.strip() for one in sections if one.plugin == subject.name), (
                    "A section of the report has no title. Give it one."
                )

    @check("derive_timelines")
    def test_its_timelines_lie_within_the_trace(self) -> None:
        subject = self._subject
        for what, source in subject.every_trace():
            with explaining(what):
                traces = subject.loaded(source)  # which checks their form
            for trace in traces.values():
                outside = _timelines_outside(trace)

                assert not outside, (
                    f"The timeline {outside[0]!r} lies outside {what}. Give times in nanoseconds, "
                    "on the clock of `trace.events`."
                )

    def _commands(self) -> list[Command]:
        answers = self._subject.hooks.commands([self._subject.name])
        return [one for plugin, own in answers if plugin == self._subject.name for one in own]


def _timelines_outside(trace: Trace) -> list[str]:
    events = trace.events
    names = {one.id: one.name for plane in trace.planes for one in plane.lines if one.derived}
    recorded = events[~events["line"].isin(names)]
    is_inside = events["end_ns"] >= recorded["start_ns"].min()
    is_inside &= events["start_ns"] <= recorded["end_ns"].max()
    return [names[line] for line in names.keys() - set(events["line"][is_inside].unique())]


def _check_advice(advice: Finding | Fix, worded: set[str]) -> None:
    if isinstance(advice, Fix):
        assert _is_text(advice.text), f"Its Fix for {advice.code!r} has no text. Say what to do."
        return
    whose = f"Its finding {advice.code!r}"
    assert _is_text(advice.evidence), f"{whose} has no evidence. Say what the trace shows."
    assert _is_text(advice.fix) or advice.code in worded, f"{whose} has no fix. Say what to do."
    if advice.events is not None and (factor := np.asarray(advice.factor)).size:
        assert (factor < 1).any() or factor.ndim, (
            f"{whose} has the factor {advice.factor}, so it can gain nothing. The factor "
            "multiplies the events' time: give 0.5 for twice as fast."
        )


def _is_text(value: object) -> bool:
    return value is not None and bool(str(value).strip())


def _run(command: Command, how: str, folder: Path, *arguments: object) -> None:
    """Run a command with its default options, in a folder where it may write what it likes."""
    options = {option.name: option.default for option in command.options}
    try:
        with chdir(folder), redirect_stdout(io.TextIOWrapper(io.BytesIO(), encoding="utf-8")):
            status = command.run(*arguments, **options)
    except PluginError:
        raise
    except (StepscopeError, SystemExit):
        return
    except Exception as error:
        raise AssertionError(
            f"Its command {command.name!r} fails {how}: {cause(error)}. To refuse its input, raise "
            "StepscopeError with a message."
        ) from error
    assert status is None or (isinstance(status, int) and 0 <= status <= 255), (
        f"Its command {command.name!r} returns {status!r:.60}, which is no exit status. Print the "
        "output, and return None or an int from 0 to 255."
    )
