"""The steps that commands are built from."""
