"""NVIDIA GPUs: their drivers, toolkits and compilation targets."""
