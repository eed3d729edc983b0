import pytest

from portside.engines.bubblewrap import args
from portside.engines.bubblewrap.session import LocalSession
from portside.errors import Failure


@pytest.mark.sandbox
def test_a_timeout_and_an_error_of_bubblewrap_are_each_reported(tmp_path):
    with LocalSession(args.build_base([], None)) as session:
        output = session.run(["/bin/sleep", "60"], (), 0.5)
        assert (output.read(), output.error_message) == (b"", "The program timed out")
    with LocalSession(args.build_base([], tmp_path / "absent")) as session, pytest.raises(Failure, match="bubblewrap"):
        session.run(["/bin/true"], [bytes(1 << 20)], None).read()
