"""The queue, and the way of a run through it."""
