"""The file formats of a lock. To add one, implement `LockFormat` and list it in `registry`."""
