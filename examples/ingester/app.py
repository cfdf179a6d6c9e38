"""A web service that also loads the CSV files which land in `inbox`.

    pip install fastapi uvicorn
    uvicorn app:app --workers 2
    printf 'account,amount\\n1001,40\\n' > inbox/PAY_1.csv
    curl 127.0.0.1:8000/payments
    filecue status --state var/state.db

Both workers answer requests. One of them loads files, and the other takes over if that one dies.
"""

import asyncio
import contextlib
import csv
import os
from collections.abc import AsyncIterator
from pathlib import Path

import aiosqlite
from fastapi import FastAPI

import filecue

agent = filecue.Agent(state="var/state.db")


def database() -> aiosqlite.Connection:
    return aiosqlite.connect("var/payments.db", timeout=30)


def read_payments(path: Path) -> list[tuple[str, float]]:
    with path.open(newline="") as file:
        return [(row["account"], float(row["amount"])) for row in csv.DictReader(file)]


@agent.on("inbox/*.csv", settle=1, timeout="5m", retries=2, retry_delay=1, archive="done", quarantine="failed")
async def load(job: filecue.Job) -> dict[str, int]:
    payments = await asyncio.to_thread(read_payments, job.path)
    async with database() as db:
        # A run keeps its id when a crash makes it repeat, so its rows replace those of the earlier attempt.
        await db.execute("DELETE FROM payments WHERE run = ?", (job.id,))
        await db.executemany("INSERT INTO payments VALUES (?, ?, ?)", [(job.id, *one) for one in payments])
        await db.commit()
    return {"rows": len(payments)}  # `filecue history RUN` shows it.


@contextlib.asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    for folder in ("inbox", "var"):
        os.makedirs(folder, exist_ok=True)
    async with database() as db:
        await db.execute("CREATE TABLE IF NOT EXISTS payments (run TEXT, account TEXT, amount REAL)")
    async with agent:
        yield


app = FastAPI(lifespan=lifespan)


@app.get("/payments")
async def payments() -> dict[str, float]:
    async with database() as db, db.execute("SELECT count(*), total(amount) FROM payments") as rows:
        count, total = await rows.fetchone() or (0, 0)
    return {"count": count, "total": total}


@app.get("/worker")
async def worker() -> dict[str, int | bool]:
    return {"pid": os.getpid(), "loads_files": agent.active}
