import pytest


@pytest.fixture
def saved(tmp_path):
    def save(text, name="data.csv"):
        (tmp_path / name).write_text(text if isinstance(text, str) else "\n".join(text), "utf-8")
        return tmp_path / name

    return save
