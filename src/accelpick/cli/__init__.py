"""The command line. Each command is a module with `EXAMPLES`, `add_arguments` and `run`.

`run` calls the library, prints the result and returns the exit status. The docstring of the module
is the help text of the command, and `EXAMPLES` maps a description to each command line in its help.
"""
