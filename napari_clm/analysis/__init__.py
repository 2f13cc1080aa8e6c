"""Statistics computed from landmarks: errors, measurements, rater agreement and reports."""
