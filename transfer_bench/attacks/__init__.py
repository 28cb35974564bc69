"""Attacks: one loop, small parts and named recipes. Nothing here imports Lightning or sees a victim."""
