"""Basic types and utilities that every other package depends on."""
