"""Training in another Python environment: the file that goes there, and the child process that answers it."""
