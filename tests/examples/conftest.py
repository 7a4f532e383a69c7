from tests.isolation import isolated  # noqa: F401
