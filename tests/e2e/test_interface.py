"""Every public name of release 0.1.0 still exists. Later versions may add names."""

from tests.e2e.support.interface import list_api_names, list_command_line_names
from tests.e2e.support.program import REPOSITORY_ROOT

FIXTURE_DIRECTORY = REPOSITORY_ROOT / "tests/fixtures/interface-0.1.0"


def find_missing_names(fixture_name, actual_names):
    expected_names = (FIXTURE_DIRECTORY / fixture_name).read_text().splitlines()
    assert expected_names
    return sorted(set(expected_names) - set(actual_names))


def test_released_openapi_names_exist(server):
    assert find_missing_names("api.txt", list_api_names(server.get("/openapi.json").json())) == []


def test_released_flags_and_environment_variables_exist():
    assert find_missing_names("command-line.txt", list_command_line_names()) == []
