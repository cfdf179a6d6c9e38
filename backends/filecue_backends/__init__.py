"""The operating system, as filecue needs it. Nothing here knows of monitors or jobs."""
