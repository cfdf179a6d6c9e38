"""What an operator asks of the state, whether or not an agent is up."""
