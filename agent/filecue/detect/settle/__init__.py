"""From a look at a file to a change that may be handed on."""
