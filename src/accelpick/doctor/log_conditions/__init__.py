"""The conditions in a signature's `causes`."""
