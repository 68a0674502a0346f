"""What every other module builds on: variables, the tracer, rules and breaks."""
