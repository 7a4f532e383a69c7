"""Hooks for PyInstaller, which finds them through the entry point `pyinstaller40`. No program imports this."""

import os


def hook_folders() -> list[str]:
    return [os.path.dirname(__file__)]
