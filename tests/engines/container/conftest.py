import pytest

from tests.support.engines.container_cli import program_on_path

program = pytest.fixture(program_on_path, name="program")
