"""Decisions. Nothing here has a socket, a map or a clock."""
