"""Child processes. tests/libraries has those that crash and hang in a driver."""

import os

import pytest

from ferrule.plugin import Child, ChildFailed


def echo(receive, send):
    while (message := receive()) != "stop":
        os.write(1, b"noise with no end of line")
        send(message)
    os.write(2, b"\ngoodbye\n")
    os._exit(3)


def test_long_messages_pass_a_noisy_child_whole_and_its_end_is_reported(capfd):
    child = Child(echo)
    try:
        for message in (None, {"text": "\udcff\n" * 400_000}):
            child.send(message)
            assert child.receive(60) == message
        with pytest.raises(ChildFailed, match="no answer"):
            child.receive(0.01)
        child.send("stop")
        for _ in range(2):
            with pytest.raises(ChildFailed, match="ended"):
                child.receive(60)
            child.send("too late")
    finally:
        child.close()
    assert (child.status, child.last_words) == (3, "goodbye")
    assert capfd.readouterr() == ("", "")
