"""The default method: a multi-resolution CLM with trained patch experts and a Bayesian fit."""
