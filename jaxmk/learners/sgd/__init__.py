"""Kernel SGD: `learner.py` turns samples into steps, and `descent.py` takes them."""
