"""JobScheduler 1.x XML, as chains, monitors and locks."""
