"""Pixels, masks and depth, from bytes and windows."""
