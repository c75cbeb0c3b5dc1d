"""Read the GPU code and the system requirements of compiled files."""
