"""Contact sheets: pictures of what a batch holds, or of the boxes that a query selects."""
