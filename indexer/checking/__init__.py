"""Comparing an index with the files on disk, and recording what differs."""
