"""Runs, model versions and the champion's history in MLflow. Nothing outside this package imports MLflow."""
