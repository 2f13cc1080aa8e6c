"""Landmark localization methods, and the shape model, sampler and detector that they share."""
