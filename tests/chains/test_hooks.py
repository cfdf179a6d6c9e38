import pytest

from chain_tables import step, submit
from harness import steps


def hook(name, keys="", before=None, after=None):
    parts = {"before": before or f"echo before {name} >> ran", "after": after or f"echo after {name} >> ran"}
    return f"[hooks.{name}]\n{keys}\n" + "".join(f"{when} = {{ shell = '{text}' }}\n" for when, text in parts.items())


def test_hooks_nest_by_order_and_run_once_even_if_named_and_enforced(site):
    hooks = hook("inner", "order = 2\nenforce = ['c/*']\nexcept = ['*/two']") + hook("outer", "order = 1")
    site.agent(step("one", "hooks = ['inner', 'outer']") + step("two") + hooks)
    submit(site)
    assert site.lines("ran") == ["before outer", "before inner", "one", "after inner", "after outer", "two"]


@pytest.mark.parametrize(
    ("before", "status", "ran"),
    [
        ('echo day=1 >> "$FILECUE_OUTPUT"', "succeeded", ["1", "succeeded 0"]),
        ('echo filecue.skip=true >> "$FILECUE_OUTPUT"', "skipped", ["skipped"]),
        ("exit 5", "failed", ["failed 5"]),
    ],
)
def test_a_before_hook_sets_parameters_skips_or_fails(site, before, status, ran):
    after = "echo $FILECUE_STEP_STATUS $FILECUE_EXIT_CODE >> ran"
    site.agent(step("one", "hooks = ['h']", "echo $FILECUE_PARAM_DAY >> ran") + hook("h", "", before, after))
    assert steps(submit(site, code=int(status == "failed"))) == [("one", status)]
    assert site.lines("ran") == ran


def test_an_after_hook_in_python_sees_the_duration_and_can_fail_the_step(site):
    site.write("checks.py", "import sys\ndef runtime(job): sys.exit(job.duration >= 0.2 and 3)")
    site.agent(step("one", "hooks = ['h']", "sleep 0.2") + "[hooks.h]\nafter = { call = 'checks:runtime' }")
    assert submit(site, code=1)["error"] == "one: the hook h exited with 3"


def test_an_enforced_hook_reaches_a_monitors_bare_action(site):
    site.agent("[monitors.m]\npath = 'in/*'\nsettle = 0.05\nrun = ['true']\n" + hook("h", "enforce = ['m/*']"))
    site.write("in/a")
    site.wait_for_ends(1)
    assert site.lines("ran") == ["before h", "after h"]


def test_the_steady_hook(site):
    def params(**given):
        return [f"--param=monitor_file_change_{name}={value}" for name, value in given.items()]

    site.agent(step("one", "hooks = ['steady']\nnext = 'end'") + step("error"))
    assert "needs the parameter monitor_file_change_timeout" in submit(site, code=1)["error"]
    assert "does not exist" in submit(site, *params(timeout=1, location="log"), code=1)["error"]
    site.write("log")
    assert steps(submit(site, *params(timeout=1, location="log", interval=0.1))) == [("one", "succeeded")]
    site.spawn("sh", "-c", "while :; do echo >> log; sleep 0.01; done")
    assert submit(site, *params(timeout=1, location="log"), code=1)["steps"][0]["exit_code"] == 1
    run = submit(site, *params(timeout=1, location="log", exit_code=42, error_state="error"), code=1)
    assert (run["steps"][0]["exit_code"], steps(run)) == (42, [("one", "failed"), ("error", "succeeded")])
