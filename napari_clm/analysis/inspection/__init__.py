"""What a trained model does: its modes, its search steps and its cascade, as data and figures."""
