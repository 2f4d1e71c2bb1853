"""Flow and mass cytometry files: one file's events, what its channels measure, and several files as an atlas."""
