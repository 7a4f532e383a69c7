import os

import platformdirs

# Otherwise PoCL builds each kernel a second time for its work-group size, which is most of the suite's time.
os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
# Where PoCL keeps its kernels anyway. Named, it also serves the tests that have a cache folder of their own.
os.environ.setdefault("POCL_CACHE_DIR", str(platformdirs.user_cache_path("pocl") / "kcache"))
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# A test that wants a warm start has a cache of its own. The others must not depend on which ran before.
os.environ.setdefault("FERRULE_CACHE_BYTES", "0")
