"""Direct forecasts: a blend of point forecasts for each step ahead, with one law of errors."""
