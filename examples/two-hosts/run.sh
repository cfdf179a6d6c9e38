#!/bin/sh
# Two agents stand for two hosts, in a scratch folder. Needs `filecue` on the PATH.
set -eu
scratch=$(mktemp -d)
trap 'kill $agents 2>/dev/null; wait; rm -rf "$scratch"' EXIT
cp "$(dirname "$0")"/*.toml "$scratch"
cd "$scratch"
mkdir staging triggers

await() { for _ in $(seq 300); do "$@" 2>/dev/null && return; sleep 0.1; done; cat ./*.log; exit 1; }

agents=
for host in staging worker; do
    filecue run --config $host.toml 2>$host.log &
    agents="$agents $!"
    await grep -q ready $host.log
done

printf 'id,salary\n1,5000\n' >staging/employees.csv
await grep -q status=succeeded worker.log
for host in staging worker; do
    printf '\nThe audit line on the %s host:\n' $host
    grep status= $host.log
done
printf '\nThe output of the job:\n'
filecue logs --config worker.toml "$(sed -n 's/.* run=\([^ ]*\) .*/\1/p' worker.log)"
