"""The monitor: hint, look, diff, settle."""
