"""The pipeline that changes and verifies an environment, and its backend for wheels."""
