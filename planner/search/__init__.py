"""The one loop that takes samples through the cascade, and the subjects that it serves."""
