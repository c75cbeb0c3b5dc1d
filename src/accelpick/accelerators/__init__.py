"""The behaviour that is specific to each accelerator vendor, behind one protocol."""
