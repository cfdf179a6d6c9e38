"""When files are due. Plain functions that are handed the time."""

import functools
import math
from datetime import datetime

from cronsim import CronSim

from filecue.config.schema import Expect
from filecue.model import clock, dated
from filecue.model.calendars import EVERY_DAY

# The clocks go back by at most this. Inside the repeated hour, local time alone does not say what comes next.
_FOLD = 2 * 3600


def next_deadline(expect: Expect, moment: float) -> float:
    """As in cron, a fixed time that the clocks skip comes at once after the jump, and a repeated one comes once."""
    return _after(expect.by, expect.timezone, moment)


def span_start(expect: Expect, deadline: float) -> float:
    """Without `within`, a file counts for a deadline if it came after the one before."""
    return _before(expect.by, expect.timezone, deadline) if expect.within is None else deadline - expect.within


# Many monitors share a schedule, and are judged at the same moment.
@functools.lru_cache(maxsize=256)
def _after(cron: str, timezone: str | None, moment: float) -> float:
    start = datetime.fromtimestamp(moment, clock.zone(timezone))
    if start.fold:
        start = datetime.fromtimestamp(moment - _FOLD, start.tzinfo)
    return next((stamp for due in CronSim(cron, start) if (stamp := due.timestamp()) > moment), math.inf)


@functools.lru_cache(maxsize=256)
def _before(cron: str, timezone: str | None, deadline: float) -> float:
    earlier = CronSim(cron, datetime.fromtimestamp(deadline, clock.zone(timezone)), reverse=True)
    return next((stamp for due in earlier if (stamp := due.timestamp()) < deadline), -math.inf)


def name_due(expect: Expect, deadline: float) -> str:
    return dated.fill_name(
        expect.match or "*", datetime.fromtimestamp(deadline, clock.zone(expect.timezone)), EVERY_DAY.shift
    )
