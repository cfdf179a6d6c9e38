"""A sensor for a scheduler: has this day's payment file come, and is it whole?

    python sensor.py 2026-12-31 [TIMEOUT]

It prints the file as JSON for the next task and exits 0, or exits 75 to be run again later. It remembers nothing, so a
retry, a backfill or another worker gets the same answer.
"""

import argparse
import asyncio
import json
import sys
from datetime import date

import filecue

TRY_AGAIN = 75  # EX_TEMPFAIL


async def sense(day: date, timeout: str = "0") -> filecue.WaitResult:
    """An async scheduler can await this directly. All sensors in one loop share their threads and watchers."""
    return await filecue.wait(f"in/PAY_{day:%Y%m%d}.csv", checksum="{name}.sha256", timeout=timeout, remember=False)


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("day", type=date.fromisoformat)
    parser.add_argument("timeout", nargs="?", default="0")
    try:
        result = asyncio.run(sense(**vars(parser.parse_args())))
    except filecue.ConfigError as error:
        parser.error(str(error))
    if result:
        print(json.dumps(result.changes[0].to_dict()))
        return 0
    reasons = [f"{held.path}: {held.reason}" for held in (*result.pending, *result.unavailable)]
    print(*reasons + result.notes or ["it has not come"], sep="\n", file=sys.stderr)
    return TRY_AGAIN


if __name__ == "__main__":
    sys.exit(main())
