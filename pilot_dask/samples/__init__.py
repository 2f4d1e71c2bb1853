"""From cells to one measure per sample, and from measures to distances."""
