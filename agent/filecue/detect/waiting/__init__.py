"""The one-shot waits."""
