"""Runs: the queue, the rules of chains, hooks and actions."""
