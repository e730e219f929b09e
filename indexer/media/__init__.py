"""From a row of the tables to bytes and pixels."""
