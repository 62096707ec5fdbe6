"""A release and today's build as two processes, each in both roles. compat.sh builds them and runs this."""

import json
import os
import random
import re
import subprocess
import sys
from pathlib import Path
from subprocess import PIPE

import pytest

PATIENCE = 60
started = []


class Version:
    def __init__(self, tool, site):
        self.program, self.site = tool, site

    def start(self, *command, **options):
        started.append(subprocess.Popen(command, env=os.environ | {"PYTHONPATH": str(self.site)}, **options))
        return started[-1]

    def tool(self, arguments, **options):
        return self.start(self.program, *arguments.split(), **options)

    def python(self, function, **options):
        return self.start(sys.executable, Path(__file__).with_name("peer.py"), function, **options)


RELEASE = Version(Path(os.environ["RELEASE"], "build/cli/sennet"), Path(os.environ["RELEASE"], "python/site"))
TODAY = Version(Path(os.environ["TODAY"], "cli/sennet"), Path(os.environ["TODAY"], "python/site"))
pytestmark = pytest.mark.parametrize("one, other", [(RELEASE, TODAY), (TODAY, RELEASE)], ids=["release", "today"])


@pytest.fixture(autouse=True)
def own_folder_and_processes(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("SENNET_DIR", str(tmp_path_factory.mktemp("names")))
    yield
    while started:
        with started.pop() as process:
            process.kill()


def output_of(process):
    output = process.communicate(timeout=PATIENCE)[0]
    assert process.returncode == 0
    return output


def statuses(*processes):
    return [process.wait(PATIENCE) for process in processes]


def test_each_version_imports_its_own_package(one, other):
    assert output_of(one.python("print_location", stdout=PIPE, text=True)).startswith(str(one.site))


def test_tools_exchange_frames(one, other, tmp_path):
    frames = tmp_path / "frames"
    frames.write_bytes(random.Random(1).randbytes(50 * 6000))
    with frames.open() as source:
        sender = one.tool("send frames --shape 30,100 --dtype int16 --slots 2", stdin=source)
    assert output_of(other.tool("receive frames", stdout=PIPE)) == frames.read_bytes()
    assert statuses(sender) == [0]


def test_packages_exchange_frames(one, other):
    assert statuses(one.python("produce"), other.python("consume")) == [0, 0]


def test_tool_receives_from_a_package(one, other):
    producer = one.python("produce")
    assert output_of(other.tool("receive frames", stdout=PIPE))[:8] == b"\0\0\0\0\x1f\0\0\0"
    assert statuses(producer) == [0]


def test_failure_of_a_producer_arrives(one, other):
    assert statuses(one.python("produce_and_fail"), other.python("consume_until_failure")) == [1, 0]


def test_packages_exchange_parcels(one, other):
    assert statuses(one.python("send_parcel"), other.python("receive_parcel")) == [0, 0]


def test_packages_exchange_views_of_one_buffer(one, other):
    assert statuses(one.python("send_views"), other.python("receive_views")) == [0, 0]


def test_release_reads_a_tree_by_its_flat_names(one, other):
    sides = {TODAY: "send_tree", RELEASE: "receive_tree_by_flat_names"}
    assert statuses(one.python(sides[one]), other.python(sides[other])) == [0, 0]


def test_pickle_of_either_version_loads_today(one, other):
    maker = one.python("make_pickle", stdin=PIPE, stdout=PIPE)
    assert statuses(TODAY.python("load_pickle", stdin=maker.stdout)) == [0]
    output_of(maker)


def try_to_own(version, kind):
    process = version.python(f"own_{kind}", stdin=PIPE, stdout=PIPE, text=True)
    return process, process.stdout.readline().strip()


def test_consumer_of_either_version_watches_a_described_queue(one, other):
    assert statuses(TODAY.python("produce_for_a_worker_and_a_watcher"), other.python("consume")) == [0, 0]


def test_newer_requests_get_clear_answers(one, other):
    """The release's channel has no description and refuses a worker. Today's queue answers the release's observer."""
    if one is RELEASE:
        assert try_to_own(one, "channel")[1] == "owned"
        assert "`worker` option" in output_of(other.python("ask_for_what_the_release_lacks", stdout=PIPE, text=True))
    else:
        assert try_to_own(one, "described_queue")[1] == "owned"
    assert statuses(other.python("observe_channel")) == [0]


def test_tool_lists_a_channel(one, other):
    assert try_to_own(one, "channel" if one is RELEASE else "described_queue")[1] == "owned"
    listing = json.dumps(json.loads(output_of(other.tool("ls --json", stdout=PIPE))))
    assert '"name": "name"' in listing and '"frame_size": 16' in listing


def test_top_shows_only_what_a_producer_reports(one, other):
    assert try_to_own(one, "channel")[1] == "owned"
    headings, row = output_of(TODAY.tool("top", stdout=PIPE, text=True)).splitlines()
    cells = dict(zip(headings.split(), re.split("  +", row), strict=True))
    assert (cells["NAME"], cells["FRAMES/S"], cells["LAG"]) == ("name", "0.0", "0")
    assert [cells["MEMORY"] == "-", cells["WAITS_FOR"] == "-"] == [one is RELEASE] * 2


@pytest.mark.parametrize("kind", ["channel", "listener"])
def test_live_name_is_refused_and_dead_name_is_taken_over(one, other, kind):
    owner, answer = try_to_own(one, kind)
    assert (answer, try_to_own(other, kind)[1]) == ("owned", "refused")
    owner.kill()
    owner.wait()
    successor, answer = try_to_own(other, kind)
    assert (answer, try_to_own(one, kind)[1]) == ("owned", "refused")
    output_of(successor)
    assert os.listdir(os.environ["SENNET_DIR"]) == []
