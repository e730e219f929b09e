"""Copying a dataset's images into a few large files, from which a crop reads only its own blocks."""
