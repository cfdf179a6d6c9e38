import json
import socket
import subprocess
import sys
import urllib.error
import urllib.request

import pytest
from prometheus_client.parser import text_string_to_metric_families

from harness import PROJECT, free_port, until
from namespaces import Share

MONITOR = "[monitors.m]\npath = 'in/*'\nsettle = 0.05\nrun = ['grep', 'good', '{path}']\n"


def serve(site, toml):
    port = free_port()
    site.agent(f"[agent]\nlisten = '127.0.0.1:{port}'\npoll_interval = 0.2\n{toml}")

    def get(path, data=None):
        try:
            response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                f"http://127.0.0.1:{port}{path}", data
            )
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, response.read().decode()

    return get


def samples(text):
    found = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return {(sample.name.removeprefix("filecue_"), *sample.labels.values()): sample.value for sample in found}


@pytest.mark.needs("promtool")
def test_metrics_count_what_happened_pass_promtool_and_name_no_file(site):
    expect = "expect = { by = '* * * * * *', done_by = '* * * * * *', count = 9, match = 'x', chain = 'c' }\n"
    get = serve(site, MONITOR + expect + "[[chains.c.steps]]\nname = 's'\nrun = ['true']")
    site.write("in/payroll-1", "good"), site.write("in/payroll-2", "bad")
    until(lambda: site.query("SELECT count(finished) FROM runs WHERE source = 'm'") == 2)
    site.cli("pause", "m")
    site.write("in/payroll-3")
    with site.write("in/payroll-4").open("a"):
        expected = {("changes_total", "create", "m"): 3, ("held_files", "m"): 1, ("queued_runs", "m"): 1}
        expected |= {("runs_total", "m", "m", "failed"): 1, ("run_duration_seconds_count", "m"): 2, ("paused", "m"): 1}
        expected |= {("missing_files", "m"): 9, ("overdue", "m"): 1}
        until(lambda: expected.items() <= samples(get("/metrics")[1]).items())
    text = get("/metrics")[1]
    assert samples(text)["queue_age_seconds", "m"] > 0 and "payroll" not in text
    assert subprocess.run(["promtool", "check", "metrics"], input=text.encode()).returncode == 0
    assert get("/metrics", b"post")[0] == 405


@pytest.mark.needs("promtool")
def test_the_alert_rules_pass_promtool_and_fire():
    for command in (["check", "rules", "packaging/alerts.yml"], ["test", "rules", "tests/hosts/alert_cases.yml"]):
        assert subprocess.run(["promtool", *command], cwd=PROJECT).returncode == 0


@pytest.mark.private
@pytest.mark.needs("bindfs")
def test_health_means_that_scans_succeed(site):
    share = Share(site)
    get = serve(site, MONITOR.replace("in/*", "share/in/*"))
    assert get("/healthz")[0] == 200
    share.unmount()
    until(lambda: get("/healthz")[0] == 503)
    assert json.loads(get("/healthz")[1])["problems"] == {"m": "a folder is unavailable"}
    assert samples(get("/metrics")[1])["unavailable_folders", "m"] == 1
    share.mount()
    until(lambda: get("/healthz")[0] == 200)


def test_a_port_that_is_taken_is_named(site):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        site.configure(f"[agent]\nlisten = '127.0.0.1:{taken.getsockname()[1]}'")
        assert "cannot listen on" in site.cli("run", code=4).stderr


@pytest.mark.parametrize(
    ("module", "toml", "extra"),
    [("nats", "[nats]\nurl = '127.0.0.1:1'", "nats"), ("aiohttp", "[agent]\nlisten = '127.0.0.1:1'", "metrics")],
)
def test_a_missing_extra_is_one_line(site, module, toml, extra):
    site.configure(toml)
    agent = site.spawn(
        sys.executable, "-c", f"import sys; sys.modules['{module}'] = None; import filecue.__main__", "run"
    )
    assert agent.end() == 2
    (line,) = agent.log.splitlines()
    assert f'pip install ".[{extra}]"' in line
