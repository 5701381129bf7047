"""Checked edits, transactions and the checks behind them."""
