"""The process that stands for a switch's CPU."""
