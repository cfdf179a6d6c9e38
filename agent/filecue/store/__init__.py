"""The state file, and every SQL statement."""
