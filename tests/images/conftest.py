import pytest

from kreg.registry import load_registry


@pytest.fixture
def own(tmp_path):
    def load(text, files=None):
        for name, content in {"registry.toml": text, **(files or {})}.items():
            (tmp_path / name).write_text(content)
        return load_registry([tmp_path / "registry.toml"])

    return load
