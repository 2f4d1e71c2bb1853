"""Figures and the HTML page. Reads results and computes nothing."""
