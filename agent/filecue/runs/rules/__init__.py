"""Plain functions that decide for a run. They are handed the time, and touch neither the disk nor the state."""
