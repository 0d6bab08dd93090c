"""Reports for new studies from a stored model: in Python, over HTTP and through MLflow."""
