"""Runs, model versions and the champion's history in MLflow."""
