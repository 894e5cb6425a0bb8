"""Each test runs a job's code in a new process, against a socket that stands in for the watcher."""

import contextlib
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import textwrap
import time
import unittest
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
#: Only a failing test reaches it.
PATIENCE_S = 60

#: The usual sockets are moved into the test's directory, which is the job's working directory.
PRELUDE = """
import os, sys, time
import gpuvet
from gpuvet import _marker, _wire, mark_checkpoint, mark_step
_wire.SOCKET, _wire.OLD_SOCKET = "socket", "old.sock"

def stop_the_clock():
    time.monotonic = lambda: 0.0

def pause():
    print(flush=True)
    sys.stdin.readline()
"""


def step(number, loss=None):
    return {"step": {"number": number, "loss": loss}}


class Job(unittest.TestCase):
    def setUp(self):
        directory = tempfile.TemporaryDirectory()
        self.addCleanup(directory.cleanup)
        self.directory = Path(directory.name)

    def listen(self, name="socket"):
        watcher = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.addCleanup(watcher.close)
        watcher.bind(str(self.directory / name))
        watcher.settimeout(PATIENCE_S)
        return watcher

    def fill_queue(self):
        """A sender's own buffer can fill first, so new ones go on until one gets nothing in."""
        sent = True
        while sent:
            sent = False
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as noise:
                noise.setblocking(False)
                with contextlib.suppress(BlockingIOError):
                    while noise.sendto(b"{}", str(self.directory / "socket")):
                        sent = True

    def start(self, code, **variables):
        variables = {"SLURM_JOB_ID": "4", "PYTHONPATH": str(PACKAGE), **variables}
        job = subprocess.Popen(
            [sys.executable, "-B", "-W", "error", "-c", PRELUDE + textwrap.dedent(code)],
            cwd=str(self.directory),
            env={name: value for name, value in variables.items() if value is not None},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            universal_newlines=True,
        )
        self.addCleanup(job.kill)
        return job

    def start_until_pause(self, code):
        job = self.start(code)
        self.assertEqual(job.stdout.readline(), "\n")
        return job

    def finish(self, job):
        """It must end well, and have said nothing on its standard error."""
        output, errors = job.communicate(timeout=PATIENCE_S)
        self.assertEqual((job.returncode, errors), (0, ""))
        return output

    def run_job(self, code, **variables):
        return self.finish(self.start(code, **variables))

    def queued(self, watcher):
        watcher.setblocking(False)
        marks = []
        with contextlib.suppress(BlockingIOError):
            while True:
                marks.append(json.loads(watcher.recv(8192), parse_constant=self.fail))
        watcher.settimeout(PATIENCE_S)
        return [mark for mark in marks if mark]

    def asks(self, watcher):
        return [mark["ask"] for mark in self.queued(watcher)]

    def wait_for_checkpoint(self, watcher):
        while True:
            mark = json.loads(watcher.recv(8192))
            if mark.get("ask") == "checkpoint":
                return mark


class Format(Job):
    def test_it_sends_the_datagrams_that_the_manual_shows(self):
        manual = (PACKAGE.parent / "docs/reference/formats.md").read_text(encoding="utf-8")
        shown = re.search(r"## Marks\n.*?```json\n(.*?)```", manual, re.DOTALL).group(1)
        watcher = self.listen()
        self.run_job("""
            time.time = lambda: 1798761600.25
            mark_step(1199)
            mark_step(1200, loss=2.31)
            mark_checkpoint()
        """)
        self.assertEqual(self.queued(watcher), [json.loads(line) for line in shown.splitlines()])

    def test_the_released_socket_gets_marks_but_no_late_checkpoint(self):
        watcher = self.listen("old.sock")
        self.run_job("""
            mark_step(1)
            assert not _wire.send(4, _wire.Mark(time.time() - 60))
        """)
        self.assertEqual(self.asks(watcher), [step(1)])

    def test_a_variable_names_another_socket(self):
        usual, other = self.listen(), self.listen("other")
        self.run_job("mark_step(1)", GPUVET_SOCKET="other")
        self.assertEqual((self.asks(usual), self.asks(other)), ([], [step(1)]))

    def test_outside_a_job_nothing_is_sent_or_read(self):
        watcher = self.listen()
        for job in [None, "", "0", "-4", "4_1x", "4294967296"]:
            self.run_job(
                """
                gpuvet._values.finite = None
                mark_step(1, 2.0)
                mark_checkpoint()
                """,
                SLURM_JOB_ID=job,
            )
        self.assertEqual(self.asks(watcher), [])

    def test_a_pod_marks_with_no_number(self):
        watcher = self.listen()
        self.run_job("mark_step(1)", SLURM_JOB_ID=None, KUBERNETES_SERVICE_HOST="10.96.0.1")
        self.run_job("mark_step(2)", KUBERNETES_SERVICE_HOST="10.96.0.1")
        self.assertEqual([mark["job"] for mark in self.queued(watcher)], [0, 4])

    def test_the_module_says_whether_marks_arrive(self):
        def status(**variables):
            job = self.start("from gpuvet.__main__ import main; sys.exit(main())", **variables)
            return "".join(job.communicate(timeout=PATIENCE_S)), job.returncode

        self.assertRegex("%s %d" % status(), r"(?s)reach no watcher.* 3$")
        self.listen()
        self.assertRegex("%s %d" % status(), r"marks of job 4 go to .*/socket\n 0$")
        self.assertRegex("%s %d" % status(SLURM_JOB_ID=None), r"(?s)SLURM_JOB_ID.* 3$")
        in_pod = status(SLURM_JOB_ID=None, KUBERNETES_SERVICE_HOST="10.96.0.1")
        self.assertEqual(in_pod, ("gpuvet: marks of this pod go to its node's agent\n", 0))


class Values(Job):
    def sent_for(self, arguments, setup=""):
        with self.listen() as watcher:
            self.run_job(f"{textwrap.dedent(setup)}\nmark_step({arguments})")
            (self.directory / "socket").unlink()
            return self.asks(watcher)

    def test_a_loss_that_is_no_finite_number_is_left_out(self):
        for loss in ["float('nan')", "-float('inf')", "10**400", "'2.5'", "[2.5]", "1j"]:
            self.assertEqual(self.sent_for(f"7, {loss}"), [step(7)], loss)
        self.assertEqual(self.sent_for("7, 1e300"), [step(7, 1e300)])

    def test_a_step_that_gpuvet_cannot_hold_is_left_out(self):
        for number in ["-1", "2**64", "1.5", "float('nan')", "None", "'7'"]:
            self.assertEqual(self.sent_for(number), [], number)
        self.assertEqual(self.sent_for("2**64 - 1"), [step(2**64 - 1)])
        self.assertEqual(self.sent_for("7.0, 3"), [step(7, 3.0)])

    def test_only_a_plain_tensor_on_the_cpu_is_read(self):
        torch = """
            class Tensor:
                __module__ = "torch"
                def __init__(self, device, read=lambda: os._exit(9)):
                    self.device = type("device", (), {"type": device})
                    self.item = read
                def __float__(self):
                    os._exit(9)
            class DTensor(Tensor):
                __module__ = "torch"
        """
        for loss, expected in [
            ("Tensor('cpu', lambda: 2.5)", 2.5),
            ("Tensor('cpu', lambda: 1 / 0)", None),
            ("Tensor('cuda')", None),
            ("DTensor('cpu')", None),
        ]:
            self.assertEqual(self.sent_for(f"7, {loss}", torch), [step(7, expected)], loss)


class Steps(Job):
    def test_they_are_thinned_but_keep_their_losses_and_the_last(self):
        watcher = self.listen()
        self.run_job("""
            for number in range(2005):
                time.monotonic = lambda: number / 1000
                mark_step(number, 0.5 if number % 500 == 250 else None)
        """)
        sent = [step(0), step(250, 0.5), step(1000), step(1250, 0.5), step(2000)]
        self.assertEqual(self.asks(watcher), [*sent, step(1750, 0.5), step(2004)])

    def test_a_forked_child_marks_for_itself_alone(self):
        watcher = self.listen()
        self.run_job("""
            stop_the_clock()
            mark_step(1)
            mark_step(2)
            for marks in [[], [3]]:
                if os.fork() == 0:
                    list(map(mark_step, marks))
                    sys.exit()
                assert os.wait()[1] == 0
        """)
        self.assertEqual(self.asks(watcher), [step(1), step(3), step(2)])


class Trouble(Job):
    LOOP = """
        import socket
        socket.setdefaulttimeout(3600)
        _marker.BETWEEN_STEPS_S = 0
        _marker.AT_EXIT_S = 0.01
        for number in range(500):
            mark_step(number, 1.0)
            mark_checkpoint()
    """

    def test_no_socket_a_dead_one_or_a_stopped_one_holds_the_job_up(self):
        self.run_job(self.LOOP)
        self.run_job(self.LOOP, GPUVET_SOCKET="x" * 500)
        self.run_job(self.LOOP, GPUVET_SOCKET=os.devnull)
        self.listen("dead").close()
        self.run_job(self.LOOP, GPUVET_SOCKET="dead")
        self.listen()
        self.fill_queue()
        self.run_job(self.LOOP)

    def test_a_process_with_no_file_or_thread_to_spare_goes_on(self):
        watcher = self.listen()
        self.run_job("""
            import _thread, resource
            def refuse(*_):
                raise RuntimeError("can't start new thread")
            _thread.start_new_thread = refuse
            usual = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (3, usual[1]))
            mark_checkpoint()
            resource.setrlimit(resource.RLIMIT_NOFILE, usual)
        """)
        self.assertEqual(self.asks(watcher), ["checkpoint"])

    def test_threads_and_a_signal_handler_may_mark_at_once(self):
        watcher = self.listen()
        job = self.start("""
            import signal, threading
            signal.signal(signal.SIGALRM, lambda *_: mark_checkpoint())
            signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
            def loop():
                for number in range(5000):
                    mark_step(number, 1.0)
                    mark_checkpoint()
            threads = [threading.Thread(target=loop) for _ in range(4)]
            list(map(threading.Thread.start, threads))
            loop()
            list(map(threading.Thread.join, threads))
            signal.setitimer(signal.ITIMER_REAL, 0)
        """)
        self.wait_for_checkpoint(watcher)
        self.finish(job)


class Checkpoints(Job):
    def test_one_outlasts_a_queue_that_eight_ranks_keep_full(self):
        watcher = self.listen()
        self.fill_queue()
        flood = """
            _marker.BETWEEN_STEPS_S = 0
            for number in range(10**6):
                mark_step(number)
                time.sleep(0.001)
                if number == 100:
                    print(flush=True)
        """
        ranks = [self.start_until_pause(flood) for _ in range(8)]
        job = self.start_until_pause("mark_checkpoint(); pause()")
        before_room = time.time()
        self.assertLessEqual(self.wait_for_checkpoint(watcher)["at"] / 1000, before_room)
        self.finish(job)
        for rank in ranks:
            rank.kill()
            self.assertEqual(rank.communicate()[1], "")

    def test_one_waits_for_a_watcher_that_is_away(self):
        job = self.start_until_pause("mark_checkpoint(); pause()")
        self.wait_for_checkpoint(self.listen())
        self.finish(job)

    def test_the_last_one_waits_for_room_at_the_exit(self):
        watcher = self.listen()
        self.fill_queue()
        job = self.start_until_pause("""
            import atexit
            _marker.RETRY_FOR_S = 0
            _marker.AT_EXIT_S = 60
            mark_checkpoint()
            atexit.register(print, flush=True)
        """)
        self.wait_for_checkpoint(watcher)
        self.finish(job)

    def test_a_burst_is_thinned_to_its_first_and_its_last(self):
        watcher = self.listen()
        self.run_job("""
            _marker.BETWEEN_CHECKPOINTS_S = 3600
            for second in range(1000):
                time.time = lambda: second
                mark_checkpoint()
        """)
        self.assertEqual([mark["at"] for mark in self.queued(watcher)], [0, 999_000])
