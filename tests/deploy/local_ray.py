"""Environment variables that keep a Ray instance on the loopback interface."""

import json


def create_ray_environment(home_directory):
    # Without this file, Ray queries cloud metadata services, even with usage statistics off.
    (home_directory / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    return {
        "HOME": str(home_directory),
        "RAY_ADDRESS": "local",
        # Despite its name, this variable also keeps Ray on loopback on Linux (no route lookup).
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        # A device that looks like a TPU would trigger another metadata request.
        "RAY_OVERRIDE_RESOURCES": json.dumps({"CPU": 2, "TPU": 0}),
        "RAY_USAGE_STATS_ENABLED": "0",
    }
