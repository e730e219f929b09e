"""Adding the user's own columns to an index that is built already."""
