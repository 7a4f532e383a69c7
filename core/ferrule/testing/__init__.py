"""The conformance suite: `pytest --pyargs ferrule.testing --backend NAME`. The command is all that is public."""
