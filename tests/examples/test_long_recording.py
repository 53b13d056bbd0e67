import runpy
from pathlib import Path

from asczoo import Event, zoo
from asczoo.event_tables import read_audacity, read_events
from tests.detectors import RATE, tone_detector, tones
from tests.sounds import write_audio


def test_events_in_a_long_recording(tmp_path, monkeypatch, capsys):
    events = (Event("low", 3, 40), Event("high", 20, 21), Event("low", 100, 101))
    recording = write_audio(tmp_path / "long.flac", tones(events, 120), RATE)
    monkeypatch.setattr(zoo, "open_model", lambda name: tone_detector())
    runpy.run_path(Path(__file__).parents[2] / "examples" / "long_recording.py")["main"](recording, tmp_path / "out")
    assert "low: 2 lasting 38.0 s" in capsys.readouterr().out
    assert read_audacity(tmp_path / "out/labels.txt") == events
    assert read_events(tmp_path / "out/events.tsv").by_recording() == {"long.flac": events}
    assert (tmp_path / "out/events.png").read_bytes().startswith(b"\x89PNG")
