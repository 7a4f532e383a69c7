from ferrule import settings
from ferrule.registry.discovery import all_backends, with_all_sections


def load_settings(config=None, **arguments):
    """With the section of every installed backend filled in."""
    return with_all_sections(settings.load_settings(config, **arguments))


def setting_names():
    """All that can be written in a file."""
    declared = {
        f"{name}.{setting.name}"
        for name, backend in all_backends(settings.default_settings()).items()
        for setting in backend.declared_settings or ()
        if setting.type is not object
    }
    return declared | settings.OPTIONS.keys()
