"""What a flow runs on: its request and settings, the shared session, supervision, and Dask workers."""
