"""Tables as people save them: sample sheets, counts, square matrices, cells and gene sets."""
