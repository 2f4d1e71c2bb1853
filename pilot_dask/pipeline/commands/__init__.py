"""One module for each command, which the command line and Python both call."""
