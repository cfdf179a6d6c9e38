"""Messages, to a real mail server and a real webhook."""

import contextlib

import psutil
import pytest

from filecue.daemon.apprise_sender import without_secrets
from filecue.daemon.notifiers import next_pause

from chain_tables import HELD, step
from harness import until
from receivers import TOKEN, MailServer, Webhook

PAGE = "[notifiers.ops]\nurl_env = 'OPS'\n" + step("page", "notify = 'ops'", None, of="page")
ALARMED = "[agent]\non_problem = 'page'\nconcurrency = 1\nheld_alarm = 0.1\n" + PAGE
MONITOR = "[monitors.pay]\npath = 'in/*'\nsettle = 0\nexisting = true\n"


@pytest.fixture
def hook(site):
    with Webhook() as made:
        site.env["OPS"] = made.url
        yield made


def test_a_mail_tells_of_a_failure_once_its_server_is_back_and_the_agent_has_crashed(site):
    name = "<b>a\nBcc: x@example.org"
    job = "shell = 'seq 100; echo ftp://me:hunter2@host; exit 3'"
    with MailServer() as server:
        site.write("ops.url", f"\ufeff{server.url}\r\n"), site.write(f"in/{name}")
        agent = site.agent(ALARMED.replace("url_env = 'OPS'", "url_file = 'ops.url'") + MONITOR + job)
        agent.logged("ops: cannot send, and keeps trying").kill()
        problems = site.json("status", "--problems", code=1)
        assert [problem["problem"] for problem in problems] == ["stopped", "failed", "unsent"]
        server.start(), site.cli("run", "--once")
    (mail,), (run, _) = server.mails, site.json("history")
    text = mail.get_content()
    assert mail["Subject"].endswith("pay: a run has failed") and "Bcc" not in mail
    assert mail.get_content_type() == "text/plain"
    for said in ("Monitor: pay", f"Run: {run['id']}", "in/<b>a\\nBcc", "exited with 3", "100", "ftp://me:***@host"):
        assert said in text
    assert "hunter2" not in text and " 50\r" not in text


def test_a_flood_is_a_few_messages_of_which_the_first_goes_at_once_and_waits_for_no_slot(site, hook):
    long_job = f"[monitors.long]\npath = 'long/*'\nsettle = 0\nexisting = true\nshell = '{HELD}'\n"
    site.write("long/a")
    agent = site.agent(ALARMED + long_job + MONITOR + "marker = '{name}.ok'")
    site.has_lines("held", 1), site.write("in/first")
    assert f"File: {site / 'in/first'}" in until(lambda: hook.bodies)[0]
    for number in range(200):
        site.write(f"in/{number}")
    site.wait_for_ends(201), site.write("go")
    agent.stop()
    assert hook.told == 201 and len(hook.messages) <= 8 and "messages: pay (" in "".join(hook.bodies)


def test_messages_slow_down_while_they_keep_coming_and_not_after_a_rest():
    sent, pause, now = 0, 0, 0
    while now < 3600:
        sent, pause = sent + 1, next_pause(pause, pause if sent else 1e9)
        now += pause
    assert (sent, pause, next_pause(pause, 601)) == (20, 300, 1)


def test_a_message_takes_placeholders_outlasts_a_refusal_and_keeps_its_url_secret(site, hook):
    tell = (
        "notify = 'ops'\nmessage = '{name} has {size} bytes; {params.token} {params.typo}'\nparams = { token = 'abc' }"
    )
    hook.status = 503
    site.write("in/@everyone {size}", "123")
    agent = site.agent(PAGE + MONITOR + "chain = 'c'\n" + step("tell", tell, None) + step("env", shell="env"))
    (run,) = site.ended(1)
    commands = set()

    def has_been_refused():
        with contextlib.suppress(psutil.Error, OSError):
            commands.update(" ".join(process.cmdline()) for process in psutil.Process(agent.pid).children())
        return hook.refused and any("apprise_sender" in command for command in commands)

    until(has_been_refused)
    hook.status = 200
    assert (
        until(lambda: hook.bodies) == ["@\u200beveryone {size} has 3 bytes; *** {params.typo}"]
        and run["status"] == "succeeded"
    )
    agent.logged("ops: sent 1 message")
    assert site.cli("status", "--problems").stdout == "No problems.\n"
    stored = b"".join(path.read_bytes() for path in site.state.parent.glob("state.db*") if path.is_file())
    assert TOKEN not in agent.log + "".join(commands) + stored.decode(errors="replace")


def test_what_a_service_says_is_shown_without_any_part_of_the_url():
    said = without_secrets("Invalid token (xoxb-12ab) for p@ss at hooks.example", "slack://p%40ss@xoxb-12ab/")
    assert said == "Invalid token (***-***) for ***@*** at hooks.example"


def test_a_url_that_is_missing_or_wrong_is_found_before_it_is_needed(site):
    site.configure(PAGE)
    assert "the notifier ops: the environment variable OPS is not set" in site.cli("run", code=2).stderr
    site.env["OPS"] = f"nosuch://{TOKEN}"
    assert site.cli("check", code=2).stderr.startswith("filecue: the notifier ops: Apprise cannot use its URL;")


def test_an_empty_message_is_its_title_and_one_for_a_notifier_that_has_gone_is_given_up(site, hook):
    hook.status = 503
    site.configure(PAGE + "message = '{params.x}'"), site.cli("submit", "page", "-p", "x="), site.cli("run", "--once")
    assert site.query("SELECT body FROM outbox").endswith("page: the step page")
    site.configure(step("s"))
    assert "ops: gave up 1 message" in site.cli("run", "--once").stderr
    assert site.query("SELECT count(*) FROM outbox") == 0
