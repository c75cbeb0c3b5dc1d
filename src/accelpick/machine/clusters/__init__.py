"""Listings of the nodes of a Slurm or Kubernetes cluster."""
