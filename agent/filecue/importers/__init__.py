"""Other tools' definitions: UnO and JobScheduler."""
