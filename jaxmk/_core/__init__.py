"""Checks, status codes and numerically safe helpers that every other package shares."""
