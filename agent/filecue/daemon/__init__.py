"""The agent: start, recover, reload, stop and health."""
