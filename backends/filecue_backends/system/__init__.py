"""Processes, locks, wake-ups and the service manager."""
