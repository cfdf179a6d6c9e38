"""Other tools' definitions, as tables of agent.toml."""
