import os

# Otherwise PoCL builds each kernel a second time for its work-group size, which is most of the suite's time.
os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# A test that wants a warm start has a cache of its own. The others must not depend on which ran before.
os.environ.setdefault("FERRULE_CACHE_BYTES", "0")
