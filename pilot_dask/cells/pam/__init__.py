"""Exact PAM in memory that grows with cells x medoids, and the dissimilarities and silhouettes around it."""
