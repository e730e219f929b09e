"""What `framedex bench` measures, and what it concludes."""
