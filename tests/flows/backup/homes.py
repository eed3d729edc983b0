"""Finds and reads an agent's home."""

from tests.support.harness.state import entry


def home_of(user, name="ada"):
    return user.state / "instances" / entry(user, name).instance / "home"


def tree(home):
    def describe(path):
        kept = path.readlink() if path.is_symlink() else path.is_file() and (path.read_bytes(), path.stat().st_mode)
        return str(path.relative_to(home)), kept

    return dict(map(describe, home.rglob("*")))
