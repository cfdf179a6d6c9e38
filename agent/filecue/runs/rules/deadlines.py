"""When files are due. Plain functions that are handed the time."""

import math
from collections.abc import Iterator
from datetime import datetime

from cronsim import CronSim

from filecue.config.schema import Expect
from filecue.model import clock, dated

# The clocks go back by at most this. Inside the repeated hour, local time alone does not say what comes next.
_FOLD = 2 * 3600


def deadlines_after(expect: Expect, moment: float) -> Iterator[float]:
    """As in cron, a fixed time that the clocks skip comes at once after the jump, and a repeated one comes once."""
    start = datetime.fromtimestamp(moment, clock.zone(expect.timezone))
    if start.fold:
        start = datetime.fromtimestamp(moment - _FOLD, start.tzinfo)
    return (stamp for due in CronSim(expect.by, start) if (stamp := due.timestamp()) > moment)


def next_deadline(expect: Expect, moment: float) -> float:
    return next(deadlines_after(expect, moment), math.inf)


def span_start(expect: Expect, deadline: float) -> float:
    """Without `within`, a file counts for a deadline if it came after the one before."""
    if expect.within is not None:
        return deadline - expect.within
    earlier = CronSim(expect.by, datetime.fromtimestamp(deadline, clock.zone(expect.timezone)), reverse=True)
    return next((stamp for due in earlier if (stamp := due.timestamp()) < deadline), -math.inf)


def name_due(expect: Expect, deadline: float) -> str:
    return dated.fill(expect.match or "*", datetime.fromtimestamp(deadline, clock.zone(expect.timezone)))
