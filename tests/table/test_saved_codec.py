"""The codec's section of a saved file."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from fastbode._data import codec as codecs
from fastbode._data.learning import learn

from .test_codec import PARIS, STAMPS, TEXT


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("dtypes", b"int64", b"int65"),
        ("dtypes", b"object", b"V99999"),
        ("dtypes", b"Europe/", b"../../."),
        ("levels", b"sb", b"sa"),
        ("levels", b"sb", b"i1"),
        ("names", b"t", b"s"),
        ("kinds", b"integer", b"time\0\0\0"),
        ("n_levels", b"\2", b"\3"),
        ("origins", bytes(16), b"\xff" * 16),
        ("form_details", b"\xff" * 8, b"\x7f" * 8),
    ],
)
def test_an_edited_section_is_refused(name, old, new):
    table = pd.DataFrame({"s": pd.Series(["a", "b"], dtype=object), "n": 1, "t": pd.Timestamp("2020", tz=PARIS)})
    section = learn(table)[0].to_section()
    array = section[name]
    section[name] = np.frombuffer(array.tobytes().replace(old, new), array.dtype).reshape(array.shape)
    with pytest.raises(ValueError, match=r"invalid|wrong type|one name"):
        codecs.from_section(section)


def test_a_section_opens_without_the_frame_libraries():
    section = learn(pd.DataFrame({"s": pd.Categorical(TEXT), "t": pd.Series(STAMPS).dt.tz_localize(PARIS)}))[
        0
    ].to_section()
    program = (
        "import pickle, sys; sys.modules.update(pandas=None, polars=None, narwhals=None, pyarrow=None)\n"
        "from fastbode._data.codec import from_section\n"
        "print(from_section(pickle.load(sys.stdin.buffer)).kinds)"
    )
    done = subprocess.run([sys.executable, "-c", program], input=pickle.dumps(section), capture_output=True, check=True)
    assert done.stdout.strip() == b"('category', 'time')"
