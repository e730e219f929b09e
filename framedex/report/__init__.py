"""An index as one HTML page. Only `sampling` imports the loader, and with it torch."""
