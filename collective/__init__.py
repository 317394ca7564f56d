"""Reserved for collectives. It offers nothing yet."""
