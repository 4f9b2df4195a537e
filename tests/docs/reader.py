"""Someone who follows a page: saves its files, and types its commands into bash."""

import asyncio
import json
import re
import shlex
import subprocess
from pathlib import Path

from docs.manual import Command, commands, fences
from mcp import Client, StdioServerParameters

from support.topology import Part

ELSEWHERE = re.compile(r"example\.org|://(?!127\.0\.0\.1:OWN)|--model (?!anthropic:)\w+:")


class Server(Part):
    """A command that ends in `&`. The reader goes on once it has said something."""

    def is_ready(self):
        return "\n" in self.log.read_text()


class Reader:
    def __init__(self, folder, scratch, env, stand_ins):
        """`stand_ins` maps what a page says, such as an address, to what the test uses in its place."""
        self.folder, self.scratch, self.env, self.stand_ins = folder, scratch, env, stand_ins
        self.servers = []

    def replace(self, text, by=None):
        return re.sub("|".join(map(re.escape, self.stand_ins)), lambda found: by or self.stand_ins[found[0]], text)

    def own(self, text):
        assert not ELSEWHERE.search(self.replace(text, "OWN")), f"this needs a stand-in for its address: {text}"
        return self.replace(text)

    def follow(self, page, skip):
        for language, text in fences(page):
            if named := re.match(r"# (\w+\.\w+)\n", text):
                (self.folder / named[1]).write_text(self.own(text))
            elif language == "sh":
                for command in commands(text):
                    if command.text not in skip:
                        self.type(command)
            elif language == "python":
                (self.folder / "example.py").write_text(self.own(text))
                assert self.type(Command("python example.py")) == text.rpartition("# ")[2]
            elif "mcpServers" in text:
                asyncio.run(self.connect(json.loads(text)["mcpServers"]["replan"]))

    def type(self, command):
        """Gives its stdout. What it exports stays set for the next."""
        text = self.own(command.text)
        if text.endswith("&"):
            return self.leave_running(text.removesuffix("&"))
        kept = self.scratch / "env"
        script = f"{text}\ncode=$?; env -0 > {shlex.quote(str(kept))}; exit $code"
        options = {"cwd": self.folder, "env": self.env, "stdin": subprocess.DEVNULL, "capture_output": True}
        done = subprocess.run(["bash", "-o", "pipefail", "-c", script], text=True, **options)
        told = f"{text}\n{done.stdout[-3000:]}\n{done.stderr[-6000:]}"
        assert done.returncode == command.exits, told
        assert command.prints in done.stdout, told
        self.env = dict(each.split("=", 1) for each in kept.read_text().split("\0")[:-1])
        self.folder = Path(self.env["PWD"])
        return done.stdout

    def leave_running(self, text):
        log = self.scratch / f"server{len(self.servers)}.log"
        self.servers.append(server := Server(["bash", "-c", f"exec {text}"], log, cwd=self.folder, env=self.env))
        said = server.start().log.read_text()
        if token := re.search(r"#token=(\S+)", said):
            self.env["TOKEN"] = token[1]
        return said

    async def connect(self, settings):
        async with Client(StdioServerParameters(**settings, env=self.env, cwd=self.folder)) as client:
            listed = await client.call_tool("list_quests", {})
        assert not listed.is_error
        assert settings["args"][-1] in str(listed.content)

    def close(self):
        for server in self.servers:
            if server.running:
                server.stop()
