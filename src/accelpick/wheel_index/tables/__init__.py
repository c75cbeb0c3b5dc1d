"""The types of the files of a wheel index. docs/wheel-index.md explains the keys.

The types describe a file after its overlay has been merged in, and `index_tools.schema` derives
validators from them. Other modules import them lazily, for annotations only, so that they add
nothing to the start-up time.
"""
