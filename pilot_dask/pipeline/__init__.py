"""Stages and resume: the one path that the command line and the Python functions share."""
