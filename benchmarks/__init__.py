"""Accuracy and speed on the public datasets, compared with other libraries."""
