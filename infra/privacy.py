"""Patient data is near, so no library may phone home."""

import os

QUIET = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "DO_NOT_TRACK": "1",
    "GX_ANALYTICS_ENABLED": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
}


def turn_off_telemetry() -> None:
    """Turn telemetry and cloud metadata look-ups off, here and in child processes, unless the user set them."""
    for name, value in QUIET.items():
        os.environ.setdefault(name, value)
