"""Records, patterns, units and errors."""
