import os

# These need an environment of their own, which .ci/packages makes.
collect_ignore_glob = [] if os.environ.get("REAL_ONNXRUNTIME") else ["*"]
