"""agent.toml, read into typed structs."""
