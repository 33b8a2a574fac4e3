import pytest

pytest.importorskip("libsbml")


@pytest.fixture
def build(tmp_path):
    from sbml_models import document, read

    return lambda *parts, **attributes: read(tmp_path, document(*parts, **attributes))
