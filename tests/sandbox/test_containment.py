"""Every hog here stops by itself, so that a broken guard fails a test and harms nothing."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from pytest_shiftedx.sandbox import Call, Sandbox, backends, process
from pytest_shiftedx.sandbox.process import temporary_folder

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def attempts(sandbox, statements):
    """Return the statements that succeed in the sandbox."""
    code = "import fcntl, os, resource, socket, subprocess, sys, time\ndef do(text): exec(text)"
    results = sandbox.call({"m.py": code}, [Call("m", "do", [each]) for each in [*statements, "pass"]])
    assert results.pop().error is None
    errors = [result.error for result in results if result.error]
    assert all(
        error.startswith(("PermissionError", "FileNotFoundError", "OSError", "ValueError: not allowed"))
        for error in errors
    ), errors
    return [each for each, result in zip(statements, results, strict=True) if not result.error]


def test_an_endless_loop_is_stopped_and_earlier_results_stand(make):
    code = "import time\ndef f(spin):\n    while spin and time.process_time() < 20: pass\n    return 1"
    results = make(cpu_s=1).call({"m.py": code}, [Call("m", "f", [spin]) for spin in (False, True, False)])
    assert [result.value for result in results] == [1, None, None]
    assert results[1].error == "the code went over its time limit"


@pytest.mark.parametrize("prelude", ["", "import os; os.closerange(0, 64)\n"])
def test_sleep_is_stopped_by_the_clock(make, prelude):
    assert make(wall_s=0.2).run(prelude + "import time; time.sleep(4)").limit == "time"


def test_waiting_for_the_processor_does_not_count_against_the_code(make):
    output = make(cpu_s=1).run("import time; time.sleep(1.1); print('done')")
    assert (output.stdout, output.limit) == ("done\n", None)


HOG = "import time\nheld = [b'x' * (1 << 20) for _ in range(200)]\ntime.sleep(10)"


def test_a_memory_hog_is_stopped(make):
    assert make(memory_bytes=100 << 20).run(HOG).limit == "memory"


@pytest.mark.skipif(not Path("/bin/ps").exists(), reason="needs ps")
def test_memory_is_watched_where_the_kernel_does_not_limit_it(monkeypatch):
    monkeypatch.setattr(process, "KERNEL_LIMITS_MEMORY", False)
    quota = process.Quota(memory_bytes=100 << 20)
    output, _ = process.execute(backends.Backend(), quota, {"m.py": HOG}, {"script": "m.py"})
    assert (output.limit, output.status) == ("memory", -signal.SIGKILL)


def test_output_is_cut(make):
    output = make(output_bytes=1000).run("for _ in range(100_000): print('x' * 99)")
    assert (output.limit, len(output.stdout)) == ("output", 1000)


@pytest.mark.parametrize(
    "code",
    [
        "open('big', 'wb').write(bytes(3 << 20))",
        "for n in range(5): open(str(n), 'wb').write(bytes(1 << 19))",
        "for n in range(600): open(str(n), 'wb')",
    ],
)
def test_the_disk_cannot_be_filled(make, code):
    assert make(file_bytes=1 << 20).run(code + "\nimport time; time.sleep(10)").limit == "file size"


def test_no_child_can_be_started(sandbox):
    statements = [
        "os.fork() or (time.sleep(2), os._exit(0))",
        "os.fork() or (os.setsid(), time.sleep(2), os._exit(0))",
        "subprocess.Popen([sys.executable, '-c', 'pass'], start_new_session=True)",
        "os.posix_spawn(sys.executable, [sys.executable, '-c', 'pass'], {})",
    ]
    assert attempts(sandbox, statements) == []


@linux_only
def test_the_process_group_is_ended_where_nothing_stops_a_fork(monkeypatch, tmp_path):
    monkeypatch.setattr(backends, "candidates", list)
    monkeypatch.setattr(backends, "call_filter", bytes)
    fifo = tmp_path / "fifo"
    os.mkfifo(fifo)
    alive = os.open(fifo, os.O_RDONLY | os.O_NONBLOCK)
    code = f"""
import os, time
held = os.open({str(fifo)!r}, os.O_WRONLY)
if os.fork() == 0:
    time.sleep(5)
    os.write(held, b"survived")
"""
    output = Sandbox(allow_unisolated=True).run(code)
    os.set_blocking(alive, True)
    assert os.read(alive, 99) == b""
    assert output.status == 0 if os.geteuid() == 0 else "BlockingIOError" in output.stderr
    os.close(alive)


def test_files_outside_are_out_of_reach(sandbox, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    secret = tmp_path / "secret"
    secret.write_text("private")
    before = secret.stat()
    path, home = repr(str(secret)), repr(str(tmp_path))
    statements = [
        f"open({path}).read()",
        f"os.listdir({home})",
        f"open({path}, 'a').write('x')",
        f"open({home} + '/new', 'w')",
        f"os.mkdir({home} + '/new')",
        f"os.truncate({path}, 0)",
        f"os.open({path}, os.O_RDONLY | os.O_TRUNC)",
        f"os.chmod({path}, 0o777)",
        f"os.utime({path}, (0, 0))",
        f"os.link({path}, 'hard'); open('hard').read()",
        f"os.symlink({path}, 'soft'); open('soft').read()",
        f"os.rename({path}, 'moved')",
        f"os.unlink({path})",
    ]
    assert attempts(sandbox, statements) == []
    assert list(tmp_path.iterdir()) == [secret]
    assert (secret.read_text(), secret.stat().st_ctime_ns) == ("private", before.st_ctime_ns)


def test_an_interpreter_installed_in_the_home_folder_does_not_open_it(make, tmp_path, monkeypatch):
    for name in ("lib/library", "secret"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    monkeypatch.setattr(sys, "base_exec_prefix", str(tmp_path))
    library, secret = (f"open({str(tmp_path / name)!r}).read()" for name in ("lib/library", "secret"))
    assert attempts(make(), [library, secret, library.replace(").read()", ", 'w')")]) == [library]


def test_listeners_hear_nothing(sandbox, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # a socket's path must be short
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as local,
    ):
        udp.bind(("127.0.0.1", 0))
        local.bind("local")
        statements = [
            f"socket.socket().connect({tcp.getsockname()})",
            f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {udp.getsockname()})",
            f"os.chdir({str(tmp_path)!r}); socket.socketpair(type={udp.type})[0].sendto(b'x', 'local')",
        ]
        assert attempts(sandbox, statements) == []
        for listener, hear in ((tcp, tcp.accept), (udp, lambda: udp.recv(1)), (local, lambda: local.recv(1))):
            listener.setblocking(False)
            with pytest.raises(BlockingIOError):
                hear()


@linux_only
def test_other_processes_and_the_limits_are_out_of_reach(sandbox):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={"PATH": os.defpath}) as bystander:
        statements = [
            f"os.kill({bystander.pid}, 9)",
            f"open('/proc/{bystander.pid}/environ').read()",
            f"fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, {bystander.pid})",
            "resource.setrlimit(resource.RLIMIT_AS, (-1, -1))",
        ]
        assert attempts(sandbox, statements) == []
    assert bystander.returncode == 0


def test_the_environment_is_empty(sandbox, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "private")
    assert sandbox.run("import os; print(dict(os.environ))").stdout == "{}\n"


def test_the_folder_is_thrown_away(sandbox):
    output = sandbox.run("import os; os.mkdir('shut', 0); print(os.getcwd())")
    folder = Path(output.stdout.strip())
    assert folder.name.startswith("shiftedx-")
    assert not folder.exists()


def test_a_folder_nested_too_deeply_for_python_is_thrown_away(monkeypatch):
    with temporary_folder({}) as folder, monkeypatch.context() as patch:
        patch.chdir(folder)
        for _ in range(1100):
            Path("d").mkdir()
            os.chdir("d")
    assert not folder.exists()
