"""Records a flow's messages as a run's transcript, and the flow's result as the run's summary."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace

from portside.domain.runs import RunKind, RunStatus, RunSummary, StepLevel
from portside.domain.sandbox import Sandbox
from portside.errors import Failure
from portside.flows.core.context import Context
from portside.supervisor.client.observe import get_state

# The name of each kind of run, and the command that retries it after an interruption.
_RUN_KINDS: Mapping[RunKind, tuple[str, str]] = {
    "onboard": ("onboarding", "onboard{} --resume"),
    "rebuild": ("rebuild", "rebuild{}"),
    "rollback": ("rollback", "rollback{}"),
    "migrate": ("migration", "doctor migrate"),
    "doctor": ("diagnosis", "doctor{}"),
}
_NO_WARNING = ("", "", "")


def format_title(kind: RunKind, name: str | None) -> str:
    return f"The {_RUN_KINDS[kind][0]}{f' of {name}' if name else ''}"


def build_opening(kind: RunKind, name: str | None, retry_command: str = "") -> RunSummary:
    retry_command = retry_command or _RUN_KINDS[kind][1].format(f" {name}" if name else "")
    return RunSummary(f"{format_title(kind, name)} is under way.", next_step=f"Run `portside {retry_command}`.")


class Recorder:
    """A prompter that records and forwards messages. It records no answers, and nothing is stored before `begin`."""

    def __init__(self, context: Context, kind: RunKind, name: str | None) -> None:
        self._services, self._prompter, self._kind = context.services, context.prompter, kind
        self.interactive, self.can_show_code = self._prompter.interactive, self._prompter.can_show_code
        self.context = replace(context, prompter=self)
        self.lease = context.lease
        self._name = name
        self._opening = build_opening(kind, name)
        self._unsaved: list[tuple[StepLevel, str]] = []
        self._last_warning = _NO_WARNING
        self._ended = False

    def begin(self, sandboxes: Collection[Sandbox], *, resume: bool = False, retry_command: str = "") -> None:
        """Store the run. `retry_command` replaces the usual retry command of its kind."""
        self._opening = build_opening(self._kind, self._name, retry_command)
        runs, summary = self._services.store.runs, self._opening
        if self.lease is None and resume:
            self.lease = runs.resume(next(iter(sandboxes)), self._kind, summary)
        elif self.lease is None:
            self.lease = runs.begin(sandboxes, self._kind, summary)
        self._last_warning = _NO_WARNING
        self.append([])

    def append(self, steps: Collection[tuple[StepLevel, str]]) -> None:
        """Add steps to the transcript. A failed write does not fail the flow, and is retried with the next step."""
        self._unsaved += steps
        if self.lease and self._unsaved:
            with suppress(Failure, OSError):
                self._services.store.runs.append(self.lease.run_id, self._unsaved)
                self._unsaved = []

    def succeed(self, outcome: str) -> str:
        """End the run as a success. The last warning, if any, becomes the run's reason and next step."""
        self.end("succeeded", RunSummary(outcome, *self._last_warning))
        return outcome

    def end(
        self, status: RunStatus, summary: RunSummary, parts: Mapping[str, tuple[RunStatus, RunSummary]] | None = None
    ) -> None:
        if self.lease is None or self._ended:
            return
        self._ended = True
        self.append([("done" if status == "succeeded" else "error", summary.outcome)])
        try:
            self._services.store.runs.end(self.lease.run_id, status, summary, parts)
        except (Failure, OSError):
            self._prompter.warn(f"Cannot record the end of run {self.lease.run_id}, so it shows as interrupted.")

    def fail(self, error: BaseException) -> None:
        if self.lease is None or self._ended:
            return
        subject, retry = format_title(self._kind, self._name), self._opening.next_step
        if isinstance(error, KeyboardInterrupt):
            self.end("interrupted", RunSummary(f"{subject} was interrupted.{self._describe_state()}", next_step=retry))
            return
        if isinstance(error, Failure):
            failure, step = error, error.message
        elif isinstance(error, OSError):
            remedy = "Check the disk's free space and the permissions."
            failure, step = Failure("A file could not be read or written.", remedy), str(error)
        else:
            # The exception's text may hold a secret that is not registered for redaction.
            failure = Failure("Portside crashed.", f"{retry} If it happens again, report it as a bug.")
            step = type(error).__name__
        self.append([("error", step)])
        outcome = f"{subject} failed.{self._describe_state()}"
        self.end("failed", RunSummary(outcome, failure.summary, failure.remedy, failure.detail))

    def _describe_state(self) -> str:
        with suppress(Failure, OSError):
            if self._name and (sandbox := self._services.store.find(self._name)) and sandbox.is_built:
                state = get_state(self._services, sandbox)[0]
                if state == "unknown":
                    return " Its state is unknown, because its engine is unreachable."
                return f" It is {'down' if state == 'failed' else state}, on version {sandbox.record.agent_version}."
        return ""

    def say(self, text: str) -> None:
        self._prompter.say(text)
        # Onboarding's notes are left out: they hold form instructions and the code that makes its sender the owner.
        if text.strip() and self._kind != "onboard":
            self.append([("note", text.strip())])

    def done(self, text: str) -> None:
        self._prompter.done(text)
        self.append([("done", text)])

    def warn(self, text: str, remedy: str = "", *, detail: str = "") -> None:
        self._prompter.warn(text, remedy, detail=detail)
        # At a terminal, the user has read the warning, and has often fixed its cause already.
        self._last_warning = _NO_WARNING if self.interactive else (text, remedy, detail.strip())
        self.append([("warning", Failure(text, remedy, detail=detail).text.strip())])

    def working(self, label: str) -> AbstractContextManager[Callable[[str], None]]:
        self.append([("step", label)])
        return self._prompter.working(label)

    def showing_code(self, caption: str) -> AbstractContextManager[Callable[[str], None]]:
        self.append([("step", "Showing a QR code")])
        return self._prompter.showing_code(caption)

    def text(self, question: str, default: str = "") -> str:
        return self._prompter.text(question, default)

    def secret(self, question: str) -> str:
        return self._prompter.secret(question)

    def choose(self, question: str, labels: Mapping[str, str], default: str | None = None) -> str:
        return self._prompter.choose(question, labels, default)

    def confirm(self, question: str, default: bool) -> bool:
        return self._prompter.confirm(question, default)


@contextmanager
def record_run(context: Context, kind: RunKind, name: str | None = None) -> Iterator[Recorder]:
    """Yield a recorder, whose `context` the flow must use. A background run has already begun."""
    recorder = Recorder(context, kind, name)
    try:
        yield recorder
    except BaseException as error:
        recorder.fail(error)
        raise
    finally:
        if recorder.lease and context.lease is None:
            context.services.store.runs.release(recorder.lease)
