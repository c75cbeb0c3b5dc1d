"""Lock files: their model, their formats, and their compatibility with machines."""
