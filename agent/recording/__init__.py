"""Recording what the core was told, and telling another core the same."""
