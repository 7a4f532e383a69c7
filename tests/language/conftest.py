import pytest

import ferrule
from tests.language import seeded


@pytest.fixture(scope="session")
def llama_folder(tmp_path_factory):
    return seeded.write_folder(tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="session")
def llama(llama_folder):
    with ferrule.load_language_model(llama_folder, threads=1) as model:
        yield model
