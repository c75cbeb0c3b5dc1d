"""The conda backend: solving with py-rattler, and changing conda environments."""
