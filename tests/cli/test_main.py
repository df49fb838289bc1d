"""What holds for every command."""

import subprocess

import pytest

from tests.support.daemon import IBEXD, Daemon
from tests.support.gateway import write_config
from tests.support.logs import reply, write_segment

AGENT = '[upstream]\nurl = "http://127.0.0.1:9"\n'


@pytest.fixture
def run(tmp_path):
    folders = ["--config", write_config(tmp_path, {"default": AGENT}), "--state-dir", tmp_path]

    def run(*arguments, stdout=subprocess.PIPE):
        command = [*IBEXD, *folders, *arguments]
        return subprocess.run(command, input="Hi", stdout=stdout, stderr=subprocess.PIPE, text=True)

    return run


@pytest.mark.parametrize(
    "command", ["check", "rules", "scan", "key new default", "logs list", "logs tail"]
)
def test_output_to_a_full_disk_is_one_line(run, tmp_path, command):
    write_segment(tmp_path, reply("Hello"))
    with open("/dev/full", "w") as full:
        result = run(*command.split(), stdout=full)
    assert (result.returncode, result.stderr) == (1, "ibexd: [Errno 28] No space left on device\n")


def test_check_takes_the_daemons_flags_before_or_after_its_name(run):
    flags = ["--upstream", "http://127.0.0.1:7", "--workers", "3", "--admin-listen", "127.0.0.1:5"]
    shown = run("check", *flags).stdout
    assert all(f"  {value}\n" in shown for value in flags[1::2])
    assert run(*flags, "check").stdout == shown


def test_the_daemon_says_that_it_does_not_read_what_init_wrote(tmp_path):
    write_config(tmp_path / "ibexd", {"default": AGENT})
    arguments = "--upstream", "http://127.0.0.1:9", "--state-dir", tmp_path / "state"
    with Daemon(*arguments, env={"XDG_CONFIG_HOME": str(tmp_path)}) as daemon:
        daemon.ready().says("ibexd is not read unless it is given as --config")


@pytest.mark.parametrize("command", ["list", "stats", "search hello"])
def test_a_range_that_is_back_to_front_is_refused(run, tmp_path, command):
    write_segment(tmp_path, reply("Hello"))
    result = run("logs", *command.split(), "--since", "1h", "--until", "2h")
    assert result.stderr.startswith("ibexd: the range is empty")


def test_tail_takes_any_count(run, tmp_path):
    write_segment(tmp_path, reply("Hello"))
    assert len(run("logs", "tail", "-n", "9" * 30).stdout.splitlines()) == 1
