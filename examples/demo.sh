#!/bin/sh
# Runs the agent on the project's agent.toml in a scratch folder, drops files in, and shows what became of them.
set -eu
config="$(cd "$(dirname "$0")/.." && pwd)/agent.toml"
scratch=$(mktemp -d)
trap 'kill $agent 2>/dev/null; wait; rm -rf "$scratch"' EXIT
cd "$scratch"
cp "$config" .
mkdir -p inbox/eu
unset FILECUE_CONFIG

show() { printf '\n$ %s\n' "$*"; "$@"; }
await() { for _ in $(seq 300); do "$@" 2>/dev/null && return; sleep 0.1; done; cat agent.log; exit 1; }

filecue run 2>agent.log &
agent=$!
await grep -q ready agent.log

echo "Two files land. A third, slow.csv, is still being uploaded."
printf 'id,total\n1,40\n' >inbox/a.csv
printf 'id,total\n2,75\n3,12\n' >inbox/eu/b.csv
exec 3>inbox/slow.csv
printf 'id,total\n4,' >&3
await test -e done/a.csv -a -e done/eu/b.csv
show filecue explain inbox/slow.csv

printf '\nThe upload ends.\n'
printf '99\n' >&3
exec 3>&-
await grep -q 'status=succeeded.*slow.csv' agent.log
show filecue history
show ls done done/eu
