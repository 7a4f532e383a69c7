import os

# These need the wheels that .ci/wheels builds.
collect_ignore_glob = [] if os.environ.get("WHEELS_FOLDER") else ["*"]
