"""Python and a C library that links to the wheel's libsennet.so.0, in one process."""

import ctypes
import os
import subprocess
import sys
from ctypes import byref, c_char_p, c_uint8, c_uint64
from pathlib import Path

import pytest
from support import PATIENCE, built, channel, script

import sennet

SOURCE = Path(__file__).with_name("extension.c")
BAD_HANDLE, IN_USE = 6, 11


@pytest.fixture(scope="module")
def built_by_cmake(tmp_path_factory):
    folder = tmp_path_factory.mktemp("extension")
    (folder / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.18)
        project(extension C)
        find_package(sennet 0.1 REQUIRED)
        add_library(extension MODULE "{SOURCE}")
        target_link_libraries(extension sennet::sennet)
    """)
    subprocess.run(["cmake", "-B", "build", f"-Dsennet_DIR={sennet.get_cmake_dir()}"], cwd=folder, check=True)
    subprocess.run(["cmake", "--build", "build"], cwd=folder, check=True)
    return folder / "build/libextension.so"


@pytest.fixture(scope="module")
def extension(tmp_path_factory):
    path = tmp_path_factory.mktemp("extension") / "extension.so"
    command = [os.environ.get("CC", "cc"), "-shared", "-fPIC", "-I", sennet.get_include(), SOURCE, sennet.get_library()]
    subprocess.run([*command, "-o", path], check=True)
    library = ctypes.CDLL(path)
    library.fill.argtypes = library.publish.argtypes = c_uint64, c_uint8
    library.make_buffer.restype = c_uint64
    return library


@pytest.mark.parametrize("first", ["sennet", "extension"])
def test_one_library_is_loaded_whichever_comes_first(built_by_cmake, first):
    child = script(f"""
        import ctypes
        {"import sennet" if first == "sennet" else ""}
        extension, handle = ctypes.CDLL("{built_by_cmake}"), ctypes.c_uint64()
        assert extension.make_producer(b"theirs", ctypes.byref(handle)) == 0
        import sennet
        ours, theirs = sennet.Producer("ours", 4), sennet.Producer.from_c_handle(handle.value)
        assert extension.make_producer(b"ours", ctypes.byref(handle)) == {IN_USE}
        try:
            sennet.Producer("theirs", 4)
        except sennet.InUse:
            consumers = sennet.Consumer("ours"), sennet.Consumer("theirs")
        assert extension.publish(ctypes.c_uint64(ours.c_handle), 65) == 0
        theirs.send(b"BB")
        print(*(consumer.receive().tobytes() for consumer in consumers))
        print(*{{line.split()[-1] for line in open("/proc/self/maps") if "libsennet" in line}})
    """)
    expected = f"b'AAAA' b'BB'\n{os.path.realpath(sennet.get_library())}\n"
    assert child.communicate(timeout=PATIENCE) == (expected, "")


def test_code_in_the_manual_runs(extension):
    names = {"sennet": sennet, "extension": extension}
    exec(built("manual/python.10.python").read_text(), names)
    assert (names["buffer"].tobytes(), names["made"].tobytes(), names["made"].shape) == (b"\7" * 4, b"\t" * 4, (2, 2))


def test_handle_of_a_view_has_its_bytes_and_a_loan_can_be_written_in_c(extension):
    buffer = sennet.Buffer(4)
    buffer.fill(1)
    view = buffer.view(2, offset=1)
    assert extension.fill(view.c_handle, 2) == 0 and view.c_handle == view.c_handle
    assert buffer.tobytes() == b"\1\2\2\1"
    with channel(2) as (producer, consumer):
        with producer.loan() as loan:
            assert extension.fill(loan.c_handle, 3) == 0
        assert consumer.receive(PATIENCE).tobytes() == b"\3\3"


def test_buffer_outlives_the_c_handle_and_only_take_releases_that(extension):
    handle = extension.make_buffer()
    with pytest.raises(sennet.OutOfRange):
        sennet.Buffer.from_c_handle(handle, 5, take=True)
    sennet.Buffer.from_c_handle(handle).close()
    words = sennet.Buffer.from_c_handle(handle, dtype="uint16")
    assert extension.sn_buffer_release(c_uint64(handle)) == 0
    assert (words.shape, words.tobytes()) == ((2,), b"\t" * 4)
    handle = extension.make_buffer()
    sennet.Buffer.from_c_handle(handle, take=True).close()
    assert extension.fill(handle, 0) == BAD_HANDLE


def test_every_kind_is_borrowed_or_taken_and_a_wrong_kind_is_refused(extension):
    device = c_uint64(sennet.Device().c_handle)
    assert sennet.Device.from_c_handle(device.value) == sennet.Device()
    with channel(1):
        for kind, create, arguments in [
            (sennet.Stream, extension.sn_stream_create, (device, None)),
            (sennet.Event, extension.sn_event_create, (device, None)),
            (sennet.Producer, extension.make_producer, (c_char_p(b"other"),)),
            (sennet.Consumer, extension.sn_consumer_open, (c_char_p(b"frames"), None, 1000 * PATIENCE)),
            (sennet.Listener, extension.sn_listener_create, (c_char_p(b"listener"), None)),
            (sennet.Parcel, extension.sn_parcel_create, ()),
        ]:
            handle = c_uint64()
            assert create(*arguments, byref(handle)) == 0
            kind.from_c_handle(handle.value).close()
            with kind.from_c_handle(handle.value, take=True) as taken:
                kind.from_c_handle(taken.c_handle).close()
            for wrong in (handle.value, device.value, 0):
                with pytest.raises(sennet.BadHandle):
                    kind.from_c_handle(wrong)


def test_module_is_the_tool():
    run = [sys.executable, "-m", "sennet"]
    assert subprocess.check_output([*run, "--version"], text=True) == f"sennet {sennet.__version__}\n"
    assert subprocess.run([*run, "no-such-command"], capture_output=True).returncode == 2
