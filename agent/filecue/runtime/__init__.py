"""What the monitors and runs of one process share."""
