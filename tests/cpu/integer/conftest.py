from tests.cpu.general.nodes import device, rng  # noqa: F401
