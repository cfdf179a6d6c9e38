"""agent.toml and other tools' definitions, read into typed structs."""
