"""`python -m railguard.cli`, for starting faultctl with a known interpreter."""

from railguard.cli.main import main

main(prog_name="faultctl")
