"""The Inspect tab: the current model's search steps, modes, cascade stages and tracking."""
