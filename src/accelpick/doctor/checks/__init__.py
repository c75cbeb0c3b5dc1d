"""The static checks of an environment. Each check yields findings."""
