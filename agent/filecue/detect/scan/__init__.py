"""Finding out which files are worth a look."""
