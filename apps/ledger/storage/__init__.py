"""Encrypted inputs and outputs, and the file storage behind them."""
