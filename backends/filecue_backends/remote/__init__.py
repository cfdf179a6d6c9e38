"""Files on servers: one way to survey, look at and move them, over a `Server` for each protocol."""
