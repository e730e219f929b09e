from indexer.filtering import column_tables, passing, passing_boxes  # noqa: F401
