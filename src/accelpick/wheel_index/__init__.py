"""Loading the wheel index, and deriving builds from its rules."""
