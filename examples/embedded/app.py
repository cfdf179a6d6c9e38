"""An application with the agent inside its own event loop. It drops three orders, and waits for their receipts."""

import asyncio
import logging
from pathlib import Path

import filecue

HERE = Path(__file__).parent


async def main() -> None:
    for folder in ("inbox", "receipts"):
        (HERE / folder).mkdir(exist_ok=True)
    async with (
        filecue.Agent.from_file(HERE / "agent.toml"),
        filecue.watch(HERE / "receipts/*", state=HERE / "var/state.db") as receipts,
    ):
        for number in range(3):
            (HERE / f"inbox/order{number}.txt").write_text(f"order {number}")
        for _ in range(3):
            print("receipt for", (await anext(receipts)).path.read_text())


logging.basicConfig(level=logging.INFO, format="%(name)s: %(message)s")
asyncio.run(main())
