"""What the agent reads from the host and sets on it: NICs, routes and neighbours."""
