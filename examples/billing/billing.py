import csv
from decimal import Decimal

import filecue


def load(job: filecue.Job) -> dict[str, Decimal]:
    """What it returns becomes parameters of the run. An exception fails the step."""
    with job.path.open(newline="", encoding="utf-8-sig") as file:
        return {"total": sum((Decimal(row["amount"]) for row in csv.DictReader(file)), Decimal())}
