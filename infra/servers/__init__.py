"""Prefect and MLflow as child processes on this machine."""
