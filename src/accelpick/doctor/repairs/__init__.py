"""Finding the `install` request that repairs a finding, and resolving it before it is shown."""
