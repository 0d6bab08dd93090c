"""The pipeline's Prefect tasks, one file for each stage."""
