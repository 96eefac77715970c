"""What the command `record` does. All that it says goes to stderr, as stdout is the job's."""

import dataclasses
import shlex
import sys
import time
from pathlib import Path

from stepscope.cli import process
from stepscope.cli.flags import LoadingFlags
from stepscope.recording import narration
from stepscope.recording.agent.messages import STOPPING, Settings
from stepscope.recording.folder import Progress, new_folder, temporary_folder, tidy, with_agent
from stepscope.recording.job import CannotRunError, Job
from stepscope.support.errors import StepscopeError
from stepscope.support.frozen import frozen
from stepscope.support.wording import counted, listed, printable

_POLL_S = 0.2
# A job that ends this soon after its recording needs no word that the trace is ready.
_ENDING_S = 2
# While one stage lasts, the time between two lines doubles from this.
_REMINDER_S = 15


def record(command: list[str], wanted: Settings, how: LoadingFlags) -> int:
    """Run and record the command, print the answer, and return the command's exit status."""
    process.resume()
    environment, recording = process.inherited_environment(), _Recording.inside(wanted)
    job = Job(command, with_agent(environment, recording.settings) if recording else environment)
    try:
        with job.running():
            status = recording.follow(job) if recording else None
            while status is None:
                status = job.status_within(_POLL_S)
    except CannotRunError as error:
        _say(str(error))
        if recording:
            tidy(recording.settings, Progress.of(recording.settings))
        return error.status
    if recording:
        recording.conclude(how)
    return status


def _say(sentence: str) -> None:
    print(f"stepscope: {printable(sentence)}", file=sys.stderr)


@frozen
class _Recording:
    """A recording, and its `folder` as the user would write it."""

    settings: Settings
    folder: Path

    @classmethod
    def inside(cls, wanted: Settings) -> "_Recording | None":
        """Make a folder for it. A job that waited in a queue must not fail for want of one."""
        try:
            folder = new_folder(wanted.folder)
        except OSError as error:
            _say(f"cannot write in {wanted.folder}: {error.strerror}.")
            try:
                folder = temporary_folder()
            except OSError:
                _say("there is no temporary folder either, so the job runs unrecorded.")
                return None
            _say(f"recording into {folder} instead.")
        return cls(dataclasses.replace(wanted, folder=folder.absolute()), folder)

    def follow(self, job: Job) -> int:
        """Say how far the recording is until the job ends, and return its status."""
        stage: object = None
        remind_s, pause_s = time.monotonic() + _REMINDER_S, _REMINDER_S
        while (status := job.status_within(_POLL_S)) is None:
            progress = Progress.of(self.settings)
            if progress.is_over and self.settings.stop and progress.recorded:
                _say("the trace is ready. Stopping the job.")
                (self.settings.progress / STOPPING).touch()
                job.stop()
                return 0
            now, words = ("over", "") if progress.is_over else narration.stage_of(progress)
            if now != stage:
                stage, pause_s = now, _REMINDER_S
            elif not words or time.monotonic() < remind_s:
                continue
            if not words and (status := job.status_within(_ENDING_S)) is not None:
                return status
            _say(f"{words}." if words else self._while_the_job_goes_on(progress))
            remind_s, pause_s = time.monotonic() + pause_s, 2 * pause_s
        return status

    def _while_the_job_goes_on(self, progress: Progress) -> str:
        if not progress.recorded:
            return f"nothing is recorded, as {narration.why_nothing(progress)}. The job goes on."
        return f"the trace is ready, and the job goes on. To read it now: {self._with('summary')}"

    def _with(self, command: str) -> str:
        folder = str(self.folder)
        return shlex.join(["stepscope", command, f"./{folder}" if folder[0] == "-" else folder])

    def conclude(self, how: LoadingFlags) -> None:
        progress = Progress.of(self.settings)
        aside = tidy(self.settings, progress)
        if not progress.recorded:
            _say(f"nothing was recorded, as {narration.why_nothing(progress)}.")
            return
        print(file=sys.stderr)
        try:
            _print_summary(self.folder, how)
        except Exception as error:  # the exit status is the job's, whatever becomes of us
            _say(f"no summary: {error if isinstance(error, StepscopeError) else repr(error)}")
        print(file=sys.stderr)
        for label, fact in self._facts(progress, aside):
            print(f"{label:<10}{printable(fact)}", file=sys.stderr)

    def _facts(self, progress: Progress, aside: Path | None) -> list[tuple[str, str]]:
        facts = [("Recorded", narration.steps_in_words(progress))]
        facts += [("", sentence) for sentence in narration.shortfalls(progress)]
        ranks = sorted(one.rank for one in progress.ranks if one.rank is not None)
        if ranks and len(ranks) < (size := max(one.world_size for one in progress.ranks)):
            seen = listed(map(str, ranks), ", ")
            here = f"Of {counted(size, 'rank')}, this command saw rank {seen}."
            facts.append(("", f"{here} Load {self.folder.parent} when it has every node's folder."))
        if aside:
            facts.append(("", f"Traces of processes that are no ranks are in {aside}."))
        return [
            *facts,
            ("Profiler", narration.cost_of_profiling(progress)),
            ("Folder", str(self.folder)),
            ("Report", self._with("report")),
        ]


def _print_summary(folder: Path, how: LoadingFlags) -> None:
    # These are slow to import, and the job should not wait for that.
    from stepscope.advice.summary import summarize
    from stepscope.cli.destination import console_for_results
    from stepscope.cli.inputs import Loading
    from stepscope.output.summary import print_summary
    from stepscope.session.request import Selection

    with Loading([str(folder)], how).opened() as session:
        summary = summarize(session, Selection(), is_brief=True)
    print_summary(console_for_results(on_stderr=True), summary, None)
