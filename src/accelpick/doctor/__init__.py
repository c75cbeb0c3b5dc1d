"""The diagnosis of faults in an environment, a package list or a log."""
