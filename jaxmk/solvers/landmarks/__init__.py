"""Choosing Nyström landmarks: the few inputs whose kernel functions stand in for all the others."""
