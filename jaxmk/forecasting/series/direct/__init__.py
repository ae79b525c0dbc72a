"""Direct forecasts: each step ahead has its own model, and none is fed its own predictions."""
