"""`faultctl relay`: the telemetry of ordinary switches, turned into signed bitmaps."""
