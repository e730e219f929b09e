"""Training scripts to read and copy. Run them from the top of the repository with `python -m examples.NAME`."""
