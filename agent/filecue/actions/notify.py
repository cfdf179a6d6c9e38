"""The action `notify`. It only queues its message, so that no run waits for a mail server."""

import functools
import os
import time
from collections.abc import Callable

from filecue.config import placeholders
from filecue.model import secrets
from filecue.model.runs import Run
from filecue.model.text import one_line, show
from filecue.runs.context import StepContext, StepError
from filecue.runs.rules.cursor import SUCCESS, Result
from filecue.store import history, outbox, runs
from filecue.store.database import Db
from filecue.store.outbox import Notice, Topic

_LINES, _LINE_LENGTH, _LONGEST = 15, 300, 16_000
_WHAT_HAS_HAPPENED = {
    "failed": "a run has failed",
    "vanished": "a file has vanished",
    "superseded": "a file was replaced in mid-run",
    "duplicate": "a duplicate has come",
    "unavailable": "files cannot be looked at",
    "stuck": "a run cannot go on",
    "held": "a file is held",
    "incomplete": "a set is incomplete",
    "late": "a file is late",
    "overdue": "work is overdue",
}


async def notify(on_queued: Callable[[Topic], None], context: StepContext) -> Result:
    run, step, journal = context.run, context.step, context.journal
    if run.cursor.delivered:  # A crash came after the message was queued.
        return SUCCESS
    facts = _facts(context)
    kind, about = facts.get("problem", ""), facts.get("monitor") or facts.get("chain") or run.chain
    news = "a file has gone" if any(file.event == "delete" for file in journal.files[:1]) else "a file has come"
    happened = _WHAT_HAS_HAPPENED.get(kind) or (
        news if journal.files and step.name == about else f"the step {step.name}"
    )
    if step.message:
        body = placeholders.fill(step.message, functools.partial(_value_of, context))
    else:
        body = _usual_body(facts, await journal.db.read(_last_lines, facts.get("run", "")))
    title = one_line(f"filecue on {os.uname().nodename}: {about}: {happened}")
    notice = Notice(about, title, body[:_LONGEST].strip() or title)  # No service takes an empty one.
    topics = [Topic(notifier, kind) for notifier in dict.fromkeys(step.notify)]
    for topic in topics:
        journal.note(functools.partial(outbox.add, topic=topic, notice=notice, now=time.time()))
    run.cursor.delivered = True
    context.say(f"queued for {', '.join(step.notify)}: {notice.title}\n{notice.body}")
    committed = journal.commit()  # It happens even if the run is cancelled meanwhile, and then the message is due too.
    try:
        await committed
    finally:
        for topic in topics:
            on_queued(topic)
    return SUCCESS


def _facts(context: StepContext) -> dict[str, str]:
    """As the parameters of an alarm. Any other run tells of itself."""
    run, files = context.run, context.journal.files
    if run.cause in ("problem", "expect"):
        return run.params
    path = files[0].path + (f" and {len(files) - 1:,} more" if files[1:] else "") if files else ""
    facts = {"monitor": run.source, "path": path, "run": run.id, "chain": run.chain}
    return facts | ({"problem": "failed", "detail": run.cursor.error or ""} if run.cursor.failed_step else {})


def _value_of(context: StepContext, placeholder: str) -> str:
    try:
        value = context.value_of(placeholder)
    except StepError:  # A message with a gap in it is far better than none.
        return f"{{{placeholder}}}"
    is_secret = placeholder.startswith("params.") and secrets.is_secret_by_name(placeholder, value)
    return "***" if is_secret else secrets.masked(one_line(value))


def _usual_body(facts: dict[str, str], output: list[str]) -> str:
    """Its first line has to stand for the whole, where many are sent as one."""
    path, detail, chain = show(facts.get("path", "")), facts.get("detail", ""), facts.get("chain")
    summary = ": ".join(filter(None, (facts.get("monitor") or chain, path if path not in detail else "", detail)))
    labelled = {"Monitor": facts.get("monitor"), "File": path, "Run": facts.get("run")}
    labelled["Chain"] = chain if chain != facts.get("monitor") else None
    lines = [summary, "", *(f"{label}: {value}" for label, value in labelled.items() if value)]
    lines += ["", "Its last output:", *(f"  {line}" for line in output)] if output else []
    return "\n".join(secrets.masked(one_line(line)) for line in lines)


def _last_lines(db: Db, run_id: str) -> list[str]:
    """Of the step that has failed, or else of the latest."""
    for run in runs.with_ids(db, [run_id]):
        lines = _output_of(db, run).decode(errors="replace").rstrip().splitlines()[-_LINES:]
        return [secrets.masked(line[: 10 * _LINE_LENGTH].expandtabs())[:_LINE_LENGTH] for line in lines]
    return []


def _output_of(db: Db, run: Run) -> bytes:
    attempts = [one for one in history.attempts(db, run.seq) if run.cursor.failed_step in (None, one.step)]
    return history.output(db, run.seq, attempts[-1]) if attempts else b""
