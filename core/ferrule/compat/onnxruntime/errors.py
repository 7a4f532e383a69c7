"""Mistakes for which onnxruntime raises one of Python's own exceptions. These are Ferrule's errors too."""

from ferrule.errors import ConfigError, InputError, ModelError


class MissingInput(InputError, ValueError):
    pass


class IrregularList(InputError, RuntimeError):
    pass


class BadProviders(ConfigError, ValueError):
    pass


class NotASource(ModelError, TypeError):
    pass
