"""The readers of the files that `check` takes, each with the commands of its tool."""
