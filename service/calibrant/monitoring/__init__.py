"""Judging what was served, and repairing it. Nothing here reads a database or a clock.

`review.review` turns sums and the newest rows into a status and what to do. The service and the
backtest both call it.
"""
