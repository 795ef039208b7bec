"""What an attack may change, and the geometry of norms and rounding."""
