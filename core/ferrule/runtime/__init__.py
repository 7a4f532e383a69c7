"""From a model to results: trace it, partition it, plan it for given sizes, and run the plan."""
