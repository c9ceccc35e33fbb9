import re
from types import SimpleNamespace

import pytest

from tieline_wire.common.errors import UserError
from tieline_wire.protocol.messages import Action, Observation
from tieline_wire.service.recording import Recorder, find_recordings, read_recording, replay_recordings


def decide(inputs):
    return [Action("r0", *inputs[0].step_key, "local", inputs[0].step)]


@pytest.fixture
def path(tmp_path, request):
    recorder = Recorder(SimpleNamespace(role="agent-r0", on_exit=request.addfinalizer), tmp_path)
    for step in range(3):
        inputs = [Observation("r0", "old" if step else "new", "e", step, 1.0, b"")]
        recorder.record(inputs, decide(inputs))
    (path,) = find_recordings(tmp_path, "agent-r0")
    return path


def test_truncated_recording_yields_its_complete_entries(path):
    content, entries, lengths = path.read_bytes(), list(read_recording(path)), set()
    for end in range(len(content) + 1):
        path.write_bytes(content[:end])
        read_entries = list(read_recording(path))
        assert read_entries == entries[: len(read_entries)]
        lengths.add(len(read_entries))
    assert lengths == {0, 1, 2, 3}


def test_replay_skips_other_bundles_and_fails_if_none_match(path, capsys):
    replay_recordings(path, "agent-r0", "old", decide)
    assert "2 steps decided the same, 0 differently, 1 of another bundle skipped" in capsys.readouterr().out
    with pytest.raises(UserError, match="holds no step"):
        replay_recordings(path, "agent-r0", "a third", decide)


def test_find_recordings_matches_the_whole_role_name(path):
    path.with_name(path.name.replace("agent-r0", "agent-r0.east")).touch()
    assert find_recordings(path.parent, "agent-r0") == [path]


@pytest.mark.parametrize(("old", "new"), [(b"recording 1", b"recording 2"), (b"given", b"giveX")])
def test_unknown_format_or_corruption_raises_user_error(path, old, new):
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(UserError, match=re.escape(path.name)):
        list(read_recording(path))
