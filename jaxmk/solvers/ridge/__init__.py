"""The ridge system (G + penalty · I) c = y: whole, by iteration, or in a basis of landmarks."""
