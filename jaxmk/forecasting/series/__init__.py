"""The forecaster: from a user's rows to a tuned model, its intervals and its backtest."""
