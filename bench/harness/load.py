"""Load from wrk, on the core that the server is not pinned to."""

import json
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import httpx2

PINNED = ("taskset", "-c", "0")
_SCRIPT = """
local requests, turn = {}, 0
init = function(args)
  wrk.method = "POST"
  for i = 1, tonumber(args[2]) do
    local file = io.open(args[1] .. "/" .. i, "rb")
    wrk.body = file:read("*a")
    file:close()
    requests[i] = wrk.format()
  end
end
%s
done = function(summary, latency)
  local e = summary.errors
  io.write(string.format("\\n[%%f, %%f, %%d]", summary.requests / summary.duration * 1e6,
    latency:percentile(99) / 1e3, e.connect + e.read + e.write + e.status + e.timeout))
end
"""
# Each "#" in the body becomes a number that no request has had.
_FRESH = """
local run = string.format("%d-", os.time())
request = function()
  turn = turn + 1
  return wrk.format(nil, nil, nil, (wrk.body:gsub("#", run .. turn)))
end
"""
_IN_TURN = "request = function() turn = turn % #requests + 1; return requests[turn] end"


@dataclass(frozen=True)
class Call:
    url: str
    bodies: list[bytes]
    """Sent in turn."""
    content_type: str = "application/json"
    headers: dict[str, str] = field(default_factory=dict)
    fresh_ids: bool = False

    def once(self) -> httpx2.Response:
        headers = self.headers | {"Content-Type": self.content_type}
        return httpx2.post(self.url, content=self.bodies[0], headers=headers).raise_for_status()

    def hammer(self, seconds: int, connections: int, *, pinned: bool = True) -> tuple[float, float]:
        """Requests a second, and the p99 in milliseconds. Any failed request is an error."""
        with tempfile.TemporaryDirectory() as folder:
            for number, body in enumerate(self.bodies, 1):
                Path(folder, str(number)).write_bytes(body)
            request = _FRESH if self.fresh_ids else _IN_TURN if self.bodies[1:] else ""
            Path(folder, "lua").write_text(_SCRIPT % request)
            command = ["taskset", "-c", "1"] if pinned else []
            command += [
                "wrk",
                "-t1",
                f"-c{connections}",
                f"-d{seconds}s",
                "--timeout",
                "30s",
                "-s",
                f"{folder}/lua",
            ]
            for name, value in (self.headers | {"Content-Type": self.content_type}).items():
                command += ["-H", f"{name}: {value}"]
            command += [self.url, "--", folder, str(len(self.bodies))]
            printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        rate, p99, failures = json.loads(printed.splitlines()[-1])
        if failures:
            raise RuntimeError(f"{failures} requests to {self.url} failed.")
        return rate, p99
