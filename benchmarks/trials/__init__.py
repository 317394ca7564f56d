"""The parts of benchmarks/failover.py, and what they share."""
