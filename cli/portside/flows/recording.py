"""Turns what a flow tells its user into a run's transcript, and how the flow ends into its summary."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace

from portside.errors import Failure
from portside.flows.context import Context
from portside.plan.runs import Kind, Level, Status, Summary
from portside.plan.sandbox import Sandbox
from portside.supervisor.observe import state_of

# What the work is called, and the command that carries on once it is cut off.
_WORK: Mapping[Kind, tuple[str, str]] = {
    "onboard": ("onboarding", "onboard{} --resume"),
    "rebuild": ("rebuild", "rebuild{}"),
    "rollback": ("rollback", "rollback{}"),
    "migrate": ("migration", "doctor migrate"),
    "doctor": ("diagnosis", "doctor{}"),
}


def title(kind: Kind, name: str | None) -> str:
    return f"The {_WORK[kind][0]}{f' of {name}' if name else ''}"


def opening(kind: Kind, name: str | None, again: str = "") -> Summary:
    again = again or _WORK[kind][1].format(f" {name}" if name else "")
    return Summary(f"{title(kind, name)} is under way.", next_step=f"Run `portside {again}`.")


class Recorder:
    """A prompter that passes everything on. Answers are never recorded, and nothing is stored before `begin`."""

    def __init__(self, context: Context, kind: Kind, name: str | None) -> None:
        self._site, self._user, self._kind = context.site, context.prompter, kind
        self.interactive, self.can_show_code = self._user.interactive, self._user.can_show_code
        self.context = replace(context, prompter=self)
        self.lease = context.lease
        self._name = name
        self._opening = opening(kind, name)
        self._waiting: list[tuple[Level, str]] = []
        self._warning = ("", "")
        self._ended = False

    def begin(self, sandboxes: Collection[Sandbox], *, resume: bool = False, again: str = "") -> None:
        """`again` is the command that carries on, if not the usual one of its kind."""
        self._opening = opening(self._kind, self._name, again)
        runs, summary = self._site.store.runs, self._opening
        if self.lease is None and resume:
            self.lease = runs.resume(next(iter(sandboxes)), self._kind, summary)
        elif self.lease is None:
            self.lease = runs.begin(sandboxes, self._kind, summary)
        self._warning = ("", "")
        self.note([])

    def note(self, steps: Collection[tuple[Level, str]]) -> None:
        """A transcript that cannot be written is no reason to fail the work. The next step tries again."""
        self._waiting += steps
        if self.lease and self._waiting:
            with suppress(Failure, OSError):
                self._site.store.runs.append(self.lease.run_id, self._waiting)
                self._waiting = []

    def succeed(self, outcome: str) -> str:
        """The last warning, if there was one, is what is left to see to."""
        self.end("succeeded", Summary(outcome, *self._warning))
        return outcome

    def end(self, status: Status, summary: Summary, parts: Mapping[str, tuple[Status, Summary]] | None = None) -> None:
        if self.lease is None or self._ended:
            return
        self._ended = True
        self.note([("done" if status == "succeeded" else "error", summary.outcome)])
        try:
            self._site.store.runs.end(self.lease.run_id, status, summary, parts)
        except (Failure, OSError):
            self._user.warn(f"The end of run {self.lease.run_id} could not be recorded, so it shows as interrupted.")

    def fail(self, error: BaseException) -> None:
        if self.lease is None or self._ended:
            return
        subject, again = title(self._kind, self._name), self._opening.next_step
        if isinstance(error, KeyboardInterrupt):
            self.end("interrupted", Summary(f"{subject} was interrupted.{self._state()}", next_step=again))
            return
        if isinstance(error, Failure):
            cause, remedy, words = error.message, error.remedy, error.message
        elif isinstance(error, OSError):
            cause, remedy = "A file could not be read or written.", "Check the disk's free space and the permissions."
            words = str(error)
        else:
            # Its text may hold a secret that this process has not been told of.
            cause, remedy = "Portside crashed.", f"{again} If it stays, report it as a bug."
            words = type(error).__name__
        self.note([("error", words)])
        self.end("failed", Summary(f"{subject} failed.{self._state()}", cause, remedy))

    def _state(self) -> str:
        with suppress(Failure, OSError):
            if self._name and (sandbox := self._site.store.find(self._name)) and sandbox.record.phase == "built":
                state = state_of(self._site, sandbox)[0]
                if state == "unknown":
                    return " Its engine cannot be asked whether it runs."
                return f" It is {'down' if state == 'failed' else state}, on version {sandbox.record.agent_version}."
        return ""

    def say(self, text: str) -> None:
        self._user.say(text)
        # Onboarding says how to fill in a provider's forms, and the code that makes its sender the owner.
        if text.strip() and self._kind != "onboard":
            self.note([("note", text.strip())])

    def done(self, text: str) -> None:
        self._user.done(text)
        self.note([("done", text)])

    def warn(self, text: str, remedy: str = "") -> None:
        self._user.warn(text, remedy)
        # At a terminal, the user has read it, and has often put it right already.
        self._warning = ("", "") if self.interactive else (text, remedy)
        self.note([("warning", f"{text} {remedy}".strip())])

    def working(self, label: str) -> AbstractContextManager[Callable[[str], None]]:
        self.note([("step", label)])
        return self._user.working(label)

    def showing_code(self, caption: str) -> AbstractContextManager[Callable[[str], None]]:
        self.note([("step", "Showing a QR code")])
        return self._user.showing_code(caption)

    def text(self, question: str, default: str = "") -> str:
        return self._user.text(question, default)

    def secret(self, question: str) -> str:
        return self._user.secret(question)

    def choose(self, question: str, labels: Mapping[str, str], default: str | None = None) -> str:
        return self._user.choose(question, labels, default)

    def confirm(self, question: str, default: bool) -> bool:
        return self._user.confirm(question, default)


@contextmanager
def recording(context: Context, kind: Kind, name: str | None = None) -> Iterator[Recorder]:
    """Do the work with the recorder's own context. In the background, the run has already begun."""
    recorder = Recorder(context, kind, name)
    try:
        yield recorder
    except BaseException as error:
        recorder.fail(error)
        raise
    finally:
        if recorder.lease and context.lease is None:
            context.site.store.runs.release(recorder.lease)
