"""The Results tab: accuracy, label issues, rater agreement and study measurements."""
