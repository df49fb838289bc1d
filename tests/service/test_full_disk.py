"""The state folder on a small file system that is really full."""

import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.upstream import eventually

OWN_MOUNTS = ("unshare", "--map-root-user", "--mount")
# Puts a full copy of the folder $0 in its place, for the command that follows.
FILL = """
cd "$0" && mount -t tmpfs -o size=4m,mode=700 tmpfs "$0" && cp -a . "$0" && cd / || exit 1
cat /dev/zero >"$0/filler" 2>/dev/null
exec "$@"
"""


@pytest.fixture
def on_full_disk(tmp_path):
    (tmp_path / "state").mkdir()
    wrapper = [*OWN_MOUNTS, "sh", "-c", FILL, tmp_path / "state"]
    if subprocess.run([*wrapper, "true"], capture_output=True).returncode:
        pytest.skip("this user may not mount a tmpfs")
    return wrapper


def test_a_daemon_starts_on_a_full_disk_and_logs_once_there_is_room(
    launch, gate, workers, on_full_disk, tmp_path
):
    earlier = launch().ready()
    earlier.text()
    earlier.send(signal.SIGTERM)
    assert earlier.wait() == 0

    daemon = launch(*workers, wrapper=on_full_disk).ready()
    daemon.says("cannot update the index")
    request_id = daemon.post().headers["x-ibex-request-id"]
    daemon.says("cannot write the log: No space left")
    token = (tmp_path / "state/admin-token").read_text().strip()

    def page():
        url = f"{daemon.admin_url}/requests/{request_id}"
        return daemon.http.get(url, headers={"authorization": f"Bearer {token}"})

    assert page().status_code == 503
    assert daemon.text() == gate.text

    Path(f"/proc/{daemon.process.pid}/root{tmp_path}/state/filler").unlink()
    daemon.says("writing has resumed")
    eventually(lambda: gate.text in page().text, 20)
    assert not any("killed" in line for line in daemon.lines)
