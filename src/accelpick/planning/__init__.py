"""Building a plan from a resolution."""
