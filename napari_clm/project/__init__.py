"""The project store, the editing session, background jobs and batch prediction."""
