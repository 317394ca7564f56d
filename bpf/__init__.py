"""The BPF programs, their loader, and the formats that cross the wire."""
