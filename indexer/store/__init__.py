"""The index on disk: its manifest, its generations and their files."""
