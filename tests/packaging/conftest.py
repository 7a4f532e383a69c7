import shutil
import sys

import pytest

from tests.packaging.support import FOLDERS, ROOT, call
from tests.support import require


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    """The working tree without its build products, as a repository of its own."""
    require(shutil.which("git") and (ROOT / ".git").exists(), "this is not a git checkout")
    copy = tmp_path_factory.mktemp("repository")
    for name in call("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name, follow_symlinks=False)
    call("git", "init", cwd=copy)
    call("git", "add", ".", cwd=copy)
    call("git", "-c", "user.name=test", "-c", "user.email=test@invalid", "commit", "-m", "Copy", cwd=copy)
    return copy


@pytest.fixture(scope="session")
def built(repository, tmp_path_factory):
    """An sdist of each distribution, and the wheel that is built from that sdist."""
    folder = tmp_path_factory.mktemp("dist")
    for source in FOLDERS.values():
        call(sys.executable, "-m", "build", "--installer=uv", "--outdir", folder, repository / source)
    return folder
