"""The library: `wait`, `watch` and `Agent`."""
