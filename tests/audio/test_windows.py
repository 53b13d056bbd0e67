import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from asczoo.audio import Windower


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.integers(0, 40), max_size=8), st.integers(1, 20), st.integers(0, 19))
def test_windows_cover_the_stream_however_it_is_cut(chunks, size, overlap):
    hop, length = max(1, size - overlap), sum(chunks)
    stream, windower = np.arange(1, length + 1, dtype=np.float32), Windower(size, hop)
    parts = [*map(windower.push, np.split(stream, np.cumsum(chunks, dtype=int))), windower.flush()]
    last = max(0, length - size)
    expected = sorted({*range(0, last + 1, hop), last}) if length else []
    assert [start for part in parts for start in part.starts] == expected
    padded = np.append(stream, np.zeros(size))
    assert [row.tolist() for part in parts for row in part.samples] == [padded[s : s + size].tolist() for s in expected]
