"""Model files: exact round trips, old files that must keep loading, and damage.

format-2.npz and format-3.npz hold the model of format-1.npz.
"""

import copy
import io
import json
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastbode
from fastbode._files import archive, format1
from tests import reference

FIXTURE = Path(__file__).parent / "fixtures" / "format-1.npz"
FIXTURE_2 = FIXTURE.with_name("format-2.npz")
EXPECTED = json.loads(FIXTURE.with_suffix(".json").read_text())
POINTS = np.random.default_rng(0).normal(size=(200, 3))
DAMAGED = "is not a fastbode model, or is damaged"
with np.load(FIXTURE) as first, np.load(FIXTURE_2) as second:
    ARRAYS, ARRAYS_2 = dict(first), dict(second)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("files") / "model.npz"


def rewrite(path, original=ARRAYS, signed=True, save=np.savez, **changes):
    arrays = original | {name: np.asarray(value) for name, value in changes.items()}
    checksum = format1.checksum if original is ARRAYS else archive.checksum
    save(path, **arrays | {"checksum": checksum(arrays) if signed else arrays["checksum"]})
    return path


def reloaded(density, path):
    density.save(path)
    return fastbode.load(path)


@pytest.mark.parametrize(
    "duplicate",
    [reloaded, lambda d, _: pickle.loads(pickle.dumps(d)), lambda d, _: copy.deepcopy(d), lambda d, _: d.to("cpu", 1)],
    ids=["file", "pickle", "deepcopy", "to"],
)
def test_a_copy_is_identical(varied, path, duplicate):
    def facts(d):
        prefixes = [d.truncate(count).logpdf(POINTS) for count in range(7)]
        return [*prefixes, d.grad_logpdf(POINTS), d.rvs(50, 0), d.log_z_error, d.bounds, repr(d)]

    np.testing.assert_equal(facts(duplicate(varied, path)), facts(varied))


def test_a_truncated_density_is_the_density_of_its_first_rounds(varied):
    options = {"ceiling": varied.ceiling, "bounds": varied.bounds, "columns": varied.columns, "random_state": 1}
    for count in (0, 2):
        built = fastbode.Density(varied.base, varied.networks[:count], varied.alphas[:count], **options)
        error = np.hypot(built.log_z_error, varied.truncate(count).log_z_error)
        np.testing.assert_allclose(varied.truncate(count).logpdf(POINTS), built.logpdf(POINTS), atol=4 * error)
    with pytest.raises(ValueError, match="n_rounds"):
        varied.truncate(-1)


def test_the_fixtures_of_format_3_open_whole():
    density = fastbode.load(FIXTURE.with_name("format-3.npz"))
    np.testing.assert_allclose(density.logpdf(EXPECTED["points"]), np.array(EXPECTED["logpdf"], float), atol=1e-4)
    network = fastbode.load(FIXTURE.with_name("format-3-network.npz"))
    np.testing.assert_allclose(network([[0, 0], [1, 2]]), [-0.38492, 0.91718], atol=1e-4)


def test_a_density_is_immutable(varied):
    for array in (varied.alphas, varied.base.means, varied.base.weights):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1
    with pytest.raises(AttributeError):
        varied.log_z = 0


@pytest.mark.parametrize("fixture", [FIXTURE, FIXTURE_2], ids=["1", "2"])
def test_each_format_keeps_its_meaning(fixture):
    density, points = fastbode.load(fixture), np.array(EXPECTED["points"])
    assert (density.columns, density.bounds) == (("größe", "c"), {"größe": (-2, None), "c": (-4, 3)})
    assert set(ARRAYS["networks"][:, 0]) == {0, 1, 2, 3} and (ARRAYS["columns"][:, 0] == -1).any()
    expected = np.array(EXPECTED["logpdf"], float)
    np.testing.assert_allclose(density.logpdf(points), expected, atol=1e-4)
    np.testing.assert_allclose(reference.log_unnormalised(density._model, points) - density.log_z, expected)


def test_format_1_gives_the_kernels_the_arrays_that_it_stored():
    for name, array in fastbode.load(FIXTURE)._packed.ensemble._asdict().items():
        np.testing.assert_array_equal(array, ARRAYS[name], strict=True)


def test_the_writer_keeps_the_arrays_of_format_2(path):
    fastbode.load(FIXTURE).save(path)
    with np.load(path) as written:
        assert written["format_version"] == 3
        for name in ARRAYS_2.keys() - {"checksum", "format_version"}:
            np.testing.assert_array_equal(written[name], ARRAYS_2[name], strict=True)
    assert (ARRAYS_2["format_version"], ARRAYS_2["kind"]) == (2, b"joint")


def test_equal_input_maps_are_stored_once_and_shared(varied, path):
    networks = [varied.networks[1], varied.networks[5], copy.deepcopy(varied.networks[1])]
    first, other, same = reloaded(fastbode.Density(varied.base, networks, [0.1] * 3, random_state=0), path).networks
    assert first._map is same._map is not other._map
    with np.load(path) as written:
        assert written["inputs/features"].tolist() == [b"whitened", b"hats"]


def test_no_networks_and_any_names_survive(varied, path):
    names = ('"[]\\', "\ud800\0", '\\"' * 5000)
    density = fastbode.Density(varied.base, [], [], columns=names, random_state=0)
    assert reloaded(density, path).columns == names
    np.testing.assert_array_equal(reloaded(density, path).logpdf(POINTS), density.logpdf(POINTS))


def test_added_sections_and_arrays_break_nothing(path):
    extras = {"notes/text": np.array(b"later"), "base/labels": [1, 2], "experts/0/flags": [True]}
    for save in (np.savez, np.savez_compressed):
        scores = fastbode.load(rewrite(path, ARRAYS_2, save=save, **extras)).logpdf(POINTS[:, :2])
        np.testing.assert_array_equal(scores, fastbode.load(FIXTURE).logpdf(POINTS[:, :2]))


@pytest.mark.parametrize("name", ["kind", "networks/activation", "inputs/features"])
def test_an_unknown_name_says_to_upgrade(path, name):
    with pytest.raises(ValueError, match=r"'novel'.*upgrade"):
        fastbode.load(rewrite(path, ARRAYS_2, **{name: np.full(ARRAYS_2[name].shape, b"novel")}))


def test_a_missing_part_is_named(path):
    for prefix, message in (("tilt/", "no section 'tilt'"), ("base/df", "no array 'df'")):
        with pytest.raises(ValueError, match=message):
            fastbode.load(rewrite(path, {key: a for key, a in ARRAYS_2.items() if not key.startswith(prefix)}))


def test_a_failed_save_leaves_the_old_file(varied, tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "model").write_text("precious")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        varied.save(tmp_path / "model")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]


def test_a_newer_format_says_to_upgrade(path):
    np.savez(path, format_version=np.int64(4))
    with pytest.raises(ValueError, match=r"format version 4.*upgrade"):
        fastbode.load(path)


def test_an_edit_is_caught(path):
    with pytest.raises(ValueError, match="checksum"):
        fastbode.load(rewrite(path, signed=False, log_z=ARRAYS["log_z"] + 1e-9))
    for edit in ({"tilt/log_z": ARRAYS["log_z"] + 1e-9}, {"notes/added": 1}):
        with pytest.raises(ValueError, match="checksum"):
            fastbode.load(rewrite(path, ARRAYS_2, signed=False, **edit))


def test_pickles_are_never_loaded(path):
    with pytest.raises(ValueError, match="'weights' has the wrong type"):
        fastbode.load(rewrite(path, weights=np.array([None], object)))
    path.write_bytes(pickle.dumps(fastbode.load(FIXTURE)))
    with pytest.raises(ValueError, match=DAMAGED):
        fastbode.load(path)


def test_sizes_are_checked_before_allocating(varied, path, monkeypatch):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (10**14,)})
    np.savez(path, **{name: array for name, array in ARRAYS.items() if name != "weights"})
    with zipfile.ZipFile(path, "a") as zipped:
        zipped.writestr("weights.npy", header.getvalue())
    with pytest.raises(ValueError, match=DAMAGED):
        fastbode.load(path)
    np.savez_compressed(path, **ARRAYS | {"weights": np.zeros(100_000, "f4")})
    for limit, message in ((100_000, "its arrays are larger"), (1000, "it is larger")):
        monkeypatch.setattr(archive, "MAX_FILE_BYTES", limit)
        with pytest.raises(ValueError, match=message):
            fastbode.load(path)
    with pytest.raises(ValueError, match="larger than"):
        varied.save(path)


@pytest.mark.parametrize("fixture", [FIXTURE, FIXTURE_2], ids=["1", "2"])
@settings(max_examples=150)
@given(st.data(), st.sampled_from([0, 1, 4, 10**6]), st.binary(max_size=4))
def test_damaged_bytes_give_the_same_model_or_an_error(path, fixture, data, length, new):
    old = fixture.read_bytes()
    start = data.draw(st.integers(0, len(old) - 1))
    path.write_bytes(old[:start] + new + old[start + length :])
    try:
        density = fastbode.load(path)
    except ValueError as error:
        assert DAMAGED in str(error)
    else:
        np.testing.assert_array_equal(density.logpdf(POINTS[:, :2]), fastbode.load(FIXTURE).logpdf(POINTS[:, :2]))


@st.composite
def edits(draw, arrays):
    names = [name for name in arrays if name != "checksum"]
    name = draw(st.sampled_from(names + ["networks"] * 4 * (arrays is ARRAYS)))
    array = arrays[name].copy() if arrays[name].size else np.zeros(1, arrays[name].dtype)
    if array.ndim and draw(st.integers(0, 5)) == 0:
        axis = draw(st.integers(0, array.ndim - 1))
        return {name: array.take(range(draw(st.integers(0, array.shape[axis] + 2))), axis, mode="wrap")}
    if array.dtype.kind == "f":
        values = st.floats(width=8 * array.itemsize) | st.integers(-2, 4)
    elif array.dtype.kind == "S":
        values = st.sampled_from([b"raw", b"whitened", b"fourier", b"hats", b"relu", b"tanh"]) | st.binary(max_size=3)
    else:
        values = st.integers(0, 12) | st.integers(np.iinfo(array.dtype).min, np.iinfo(array.dtype).max)
    array.flat[draw(st.integers(0, array.size - 1))] = draw(values)
    return {name: array}


@pytest.mark.parametrize("arrays", [ARRAYS, ARRAYS_2], ids=["1", "2"])
@settings(max_examples=600)
@given(st.data())
def test_edits_with_a_fresh_checksum_give_a_working_model_or_an_error(path, arrays, data):
    changes = data.draw(edits(arrays))
    try:
        density = fastbode.load(rewrite(path, arrays, **changes))
    except ValueError as error:
        assert DAMAGED in str(error) or "upgrade" in str(error)
        return
    points = POINTS[:20, :2]
    scores = density.logpdf(points)
    assert not np.isnan(scores).any() and density.grad_logpdf(points).shape == points.shape
    if all(array.dtype.kind == "S" or np.abs(array).max(initial=0) < 1000 for array in changes.values()):
        with np.errstate(all="ignore"):
            expected = reference.log_unnormalised(density._model, points) - density.log_z
        np.testing.assert_allclose(scores, np.maximum(expected, scores.clip(max=-1e200)), rtol=1e-3, atol=1e-2)


def test_a_log_z_that_contradicts_the_model_cannot_hang_the_sampler(path):
    density = fastbode.load(rewrite(path, limits=[[1e9, -4], [2e9, 3]]))
    with pytest.raises(ValueError, match="log Z does not fit"):
        density.rvs(3, random_state=0)
