"""The `framedex` command: arguments in, one library call, a printed result."""
