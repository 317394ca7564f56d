"""Small pieces that the agent, the lab and the commands all use."""
