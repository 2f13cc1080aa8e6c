"""Turn a few clicks into an outline's points, in the scheme's order."""
