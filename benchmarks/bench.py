"""Measure filecue beside its peers, print a table, and exit 1 if a figure misses its limit."""

import argparse
import contextlib
import sys
import tempfile
from pathlib import Path

import backlogs
import bursts
import calls
import chart
import deliveries
import handlers
import idle
import latency
import library
import operating
import remotes
import scans
import teams

BENCHMARKS = (
    *(scans.start_up, scans.million, scans.many_folders, scans.loop_stall, latency.latency),
    *(bursts.burst, calls.calls, handlers.handlers, library.watch_rate, library.many_watches),
    *(backlogs.backlog, backlogs.hashes, backlogs.held, bursts.batches, bursts.history, operating.operating),
    *(deliveries.incomplete_sets, deliveries.large_folder, deliveries.guarded_runs),
    *(teams.messages, teams.schedules, teams.other_users, teams.board, remotes.sftp, remotes.s3),
    *(idle.monitors, idle.many_monitors, idle.missed_deadlines, idle.idle_million),
)


def _number(value):
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.3g}"


def _row(figure):
    peer = f"{figure.peer}: {_number(figure.peer_value)} {figure.unit}" if figure.peer_value else ""
    peer = peer or (figure.peer and f"{figure.peer}: skipped, not installed")
    limit = ""
    if figure.limit is not None:
        limit = f"{'≥' if figure.higher_is_better else '≤'} {figure.limit:g}{'' if figure.peer else ' ' + figure.unit}"
        limit += " MISSED" if figure.holds is False else ""
    ratio = f"{figure.ratio:.2f}" if figure.ratio else ""
    return f"| {figure.work} | {_number(figure.value)} {figure.unit} | {peer} | {ratio} | {limit} |"


def main():
    by_name = {benchmark.__name__: benchmark for benchmark in BENCHMARKS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"only these, of: {', '.join(by_name)}")
    parser.add_argument("--work", type=Path, help="a folder on a local disk that keeps the test trees for the next run")
    parser.add_argument("--chart", type=Path, help="draw the comparisons into this SVG file")
    args = parser.parse_args()
    if unknown := set(args.names) - by_name.keys():
        parser.error(f"unknown: {', '.join(unknown)}")
    figures = []
    with contextlib.nullcontext(args.work) if args.work else tempfile.TemporaryDirectory() as work:
        print("| Work | filecue | Beside | Ratio | Limit |\n|---|---|---|---|---|")
        for name in args.names or by_name:
            for figure in by_name[name](Path(work).resolve()):
                figures.append(figure)
                print(_row(figure), flush=True)
    if args.chart:
        args.chart.write_text(chart.draw(figures, _number))
    return any(figure.holds is False for figure in figures)


if __name__ == "__main__":
    sys.exit(main())
