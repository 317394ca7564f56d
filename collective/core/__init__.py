"""The backend's decisions, with no torch, socket or clock."""
