"""Geometric morphometrics in 2-D and 3-D: Procrustes analysis, tests and figures."""
