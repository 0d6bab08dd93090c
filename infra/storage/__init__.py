"""Files in the workspace, on S3 and on the web."""
