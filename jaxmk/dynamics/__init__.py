"""Slow dynamics from trajectories."""
