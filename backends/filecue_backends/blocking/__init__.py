"""Blocking calls, kept off the event loop in threads and helper processes."""
