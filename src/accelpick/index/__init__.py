"""The client of package indexes: pages, metadata, downloads and their cache."""
