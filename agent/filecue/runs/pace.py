"""How many runs of a job may share a slot, by how its latest ones went."""

from filecue.runs.convoy import LASTS

_MOST_IN_A_CONVOY = 32
_SLOW = 1.0  # Seconds. Nothing counts for more, so that one slow run is soon forgotten.


class Pace:
    """A moving average of the seconds that the job's action takes."""

    __slots__ = ("_seconds",)

    def __init__(self) -> None:
        self._seconds: float | None = None

    def convoy_size(self) -> int:
        """As many as take half the time that a convoy lasts."""
        return min(int(0.5 * LASTS / self._seconds), _MOST_IN_A_CONVOY) if self._seconds else 1

    def took(self, seconds: float) -> None:
        seconds = min(max(seconds, 1e-6), _SLOW)
        self._seconds = 0.9 * (self._seconds or seconds) + 0.1 * seconds

    def would_end_a_convoy(self) -> None:
        """It has left no receipt. The next few dozen runs go alone."""
        self.took(_SLOW)

    def missed_its_turn(self) -> None:
        """The next convoys are shorter. If all their members miss it too, the runs soon go alone."""
        self.took(LASTS / 2)
