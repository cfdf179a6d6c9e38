"""What a step can do, and the hooks around it."""
