"""Atlases, tables and the results folder."""
