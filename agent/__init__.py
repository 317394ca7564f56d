"""The host agent: evidence sources, a pure core, and the actions that it asks for."""
