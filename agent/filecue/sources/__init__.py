"""Whatever queues runs: monitors, inboxes and missed deadlines."""
