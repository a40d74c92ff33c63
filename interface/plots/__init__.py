"""Pictures. Each function takes and returns a Matplotlib axes."""
