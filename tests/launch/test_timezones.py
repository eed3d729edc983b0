"""Every way to spell TZ gives the sandbox that time."""

import shutil
import subprocess
from zoneinfo import ZoneInfo

import pytest

from portside.errors import UsageError
from portside.launch.timezones import parse_tz

SPELLINGS = [
    *("Japan", ":Europe/Oslo", "US/Pacific", "posix/Asia/Calcutta", "/usr/share/zoneinfo/Asia/Tokyo", "", "UTC"),
    *("CST-8", "GMT+8", "EST5EDT", "AKST9AKDT", "<+0530>-5:30", "CET-1CEST,M3.5.0,M10.5.0/3"),
    "AEST-10AEDT,M10.1.0,M4.1.0/3",
]
# Debian 13 and Ubuntu 24.04 ship no files for these old names.
CURRENT = {"Japan": "Asia/Tokyo", "US/Pacific": "America/Los_Angeles", "posix/Asia/Calcutta": "Asia/Kolkata"}
SEASONS = "now\n+3 months\n+6 months\n+9 months\n"


def output(zone, *command, input=None):
    return subprocess.run(command, env={"TZ": zone}, input=input, capture_output=True, text=True, check=True).stdout


def offsets(zone):
    return output(zone, "/bin/date", "-f", "-", "+%z", input=SEASONS).split()


@pytest.mark.prepared
@pytest.mark.parametrize("given", SPELLINGS)
def test_the_c_library_node_and_python_all_read_the_name_as_the_shell_read_tz(given):
    name = parse_tz(given)
    assert offsets(name) == offsets(CURRENT.get(given, given))
    script = "new Intl.DateTimeFormat('en', {timeZone: process.env.TZ}), new Date().toString().match(/GMT(\\S+)/)[1]"
    assert output(name, shutil.which("node"), "-p", script).strip() == offsets(name)[0]
    assert ZoneInfo(name).key == CURRENT.get(given, name)


def test_a_copy_of_a_zone_file_is_known_by_its_rule(tmp_path):
    assert parse_tz(f":{shutil.copy('/usr/share/zoneinfo/Asia/Tokyo', tmp_path / 'zone')}") == "Asia/Tokyo"


@pytest.mark.parametrize(
    "given", ["Mars/Base", "Tokyo", "Europe", "+08:00", "XXX-3:17", "A-1B,x", "/etc/passwd", "/no"]
)
def test_anything_else_is_refused(given):
    with pytest.raises(UsageError, match="not a known time zone"):
        parse_tz(given)


def test_the_sandbox_gets_the_zone_and_keeps_it(world, user):
    world.onboard(TZ="CST-8")
    assert user.inside("ada", "echo $TZ; date +%z") == "Asia/Shanghai\n+0800\n"
    assert "Europe/Berlin" in user.run("start", "ada", code=2, TZ="Mars/Base").err
    user.run("backup", "ada", "ada.backup")
    user.run("destroy", "ada", "--yes")
    user.run("restore", "ada.backup", TZ="Japan")
    user.run("start", "ada", **world.answers())
    assert user.inside("ada", "date +%z") == "+0800\n"
    user.run("start", "ada", TZ="Japan")
    assert user.inside("ada", "date +%z") == "+0900\n"
