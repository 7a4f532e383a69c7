from ferrule.freezing.contents import add_engine as hook  # noqa: F401
