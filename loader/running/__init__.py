"""Running a recipe: threads, look-ahead, memory, the device, failures and the saved state."""
