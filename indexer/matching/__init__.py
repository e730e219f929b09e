"""Finding the same footage under two names, by its pixels."""
