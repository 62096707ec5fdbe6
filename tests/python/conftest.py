import multiprocessing
import os
import signal
import tempfile

import pytest

os.environ.setdefault("SENNET_DRIVER", "auto")
os.environ["OMP_NUM_THREADS"] = "1"  # Several processes share few cores.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"


@pytest.fixture(autouse=True)
def names(monkeypatch):
    with tempfile.TemporaryDirectory(prefix="sennet-") as folder:
        monkeypatch.setenv("SENNET_DIR", folder)
        yield folder


@pytest.fixture
def alarm_is_ctrl_c():
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    yield
    signal.signal(signal.SIGALRM, before)


@pytest.fixture
def store(names):
    """Gives a client of the default store, whose server is in this process."""
    import sennet

    with sennet.StoreServer(), sennet.Store(timeout=60) as client:
        yield client


@pytest.fixture
def spawn():
    """Runs a function in a new process, with one end of a pipe, and gives the other. It must exit well or be killed."""
    context, processes = multiprocessing.get_context("spawn"), []

    def start(function, *arguments):
        ours, theirs = context.Pipe()
        processes.append(context.Process(target=function, args=(theirs, *arguments), daemon=True))
        processes[-1].start()
        theirs.close()
        ours.process = processes[-1]
        return ours

    yield start
    for process in processes:
        process.join(20)
    codes = [process.exitcode for process in processes]
    for process in processes:
        process.kill()
    assert set(codes) <= {0, -9}


@pytest.fixture(scope="module")
def hub():
    """Asks once whether the hub answers at all, since a download goes on trying for a long time."""
    hub = pytest.importorskip("huggingface_hub")
    try:
        hub.get_session().head(hub.constants.ENDPOINT, timeout=10)
    except Exception as error:  # Its kind depends on the release's HTTP library. No status of an answer raises one.
        pytest.skip(f"there is no model hub in reach ({type(error).__name__})")
    return hub


def pytest_sessionfinish(session, exitstatus):
    """Tells CTest of a file in which every test was skipped."""
    outcomes = session.config.pluginmanager.get_plugin("terminalreporter").stats
    if exitstatus in (0, 5) and "skipped" in outcomes and "passed" not in outcomes:
        session.exitstatus = 77
