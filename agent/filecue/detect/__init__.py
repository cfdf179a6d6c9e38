"""The engine: hint, look, diff, settle; and its consumers `wait` and `watch`."""
