"""The real cores and relays of a whole cluster, on a made-up clock and network."""
