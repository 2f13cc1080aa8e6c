"""One module for each landmark file format."""
