"""Parse the output of tools such as nvidia-smi and lscpu, as users paste it."""
