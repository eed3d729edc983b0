import platformdirs
import pytest

from portside import paths


@pytest.mark.parametrize("data_home", [None, "", "elsewhere"])
def test_the_usual_state_folder_is_the_platforms(tmp_path, monkeypatch, data_home):
    monkeypatch.delenv("PORTSIDE_HOME")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_DATA_HOME", raising=False)
    if data_home is not None:
        monkeypatch.setenv("XDG_DATA_HOME", data_home and str(tmp_path / data_home))

    expected = tmp_path / (data_home or ".local/share") / "portside"
    assert paths.state_home() == expected == platformdirs.user_data_path("portside")
