"""Turning sources into tables, and keeping them up to date."""
