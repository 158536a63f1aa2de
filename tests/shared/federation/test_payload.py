import json

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from spanwise.errors import BadInput
from spanwise.federation import payload
from spanwise.federation.layout import Layout

TYPES = st.sampled_from(["?", "u1", "i1", "u2", "i4", "i8", "f2", "f4", "f8"])
SHAPES = arrays.array_shapes(min_dims=0, min_side=0, max_side=3)


@given(st.dictionaries(st.text("ab.名", min_size=1), arrays.arrays(TYPES, SHAPES), max_size=4))
def test_tensors_read_as_the_safetensors_library_reads_them(tensors):
    data = safetensors.numpy.save(tensors)
    expected, found = safetensors.numpy.load(data), payload.read_tensors(data)
    assert found.keys() == expected.keys()
    for name, tensor in found.items():
        np.testing.assert_array_equal(tensor, expected[name], strict=True)


def entry(start, stop, shape=(1,), dtype="F32"):
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, stop]}


@pytest.mark.parametrize(
    "header",
    [
        {"a": entry(0, 4), "b": entry(0, 4)},
        {"a": entry(4, 8)},
        {"a": entry(0, 4)},
        {"a": entry(0, 12, [2])},
        {"a": entry(0, 8, [3])},
        {"a": entry(0, 8, [-1])},
        {"a": entry(0, 8, [4], "BF16")},
        {"a": entry(0, 8.0, [2])},
        {"a": None},
        [],
    ],
)
def test_tensors_that_overlap_or_do_not_fill_the_file_are_refused(header):
    text = json.dumps(header).encode()
    with pytest.raises(BadInput):
        payload.views(len(text).to_bytes(8, "little") + text + bytes(8))


@pytest.mark.parametrize("last", ["h", 'z"桥\n'])
def test_a_vector_is_packed_as_safetensors_packs_it_and_read_in_place_if_it_is_in_order(last):
    layout = Layout({"a": (2, 3), "b": (), "c": (0,), last: (1,), "statistics.mean": (2,)})
    vector, header = np.arange(layout.size, dtype="f4"), payload.Encoded(codec='é"')
    packed = payload.pack_floats(header, layout.split(vector))
    metadata = {"spanwise": header.model_dump_json()}
    assert packed == safetensors.numpy.save(layout.split(vector), metadata)
    read = payload.decode("none", payload.views(packed), layout)
    assert np.array_equal(read, vector)
    assert np.shares_memory(read, np.frombuffer(packed, np.uint8)) == (last == "h")
    for other in (layout.shapes | {"a": (3, 2)}, layout.shapes | {"more": (1,)}):
        with pytest.raises(BadInput):
            payload.decode("none", payload.views(packed), Layout(other))
