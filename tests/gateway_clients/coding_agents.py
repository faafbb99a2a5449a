"""Real Claude Code and Codex: how to start each, and how its model asks for a shell command."""

import json
import os
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from clients import PATIENCE
from standin import Call

PACKAGES = Path(__file__).with_name("node_modules")


def has_loopback_alone():
    """A new namespace may list tunnel devices too, but it has no route."""
    with suppress(OSError), open("/proc/net/route") as routes:
        return not routes.readlines()[1:]
    return False


NEEDS_LOOPBACK_ALONE = pytest.mark.skipif(
    not has_loopback_alone(), reason="needs a network of loopback alone"
)


class Home:
    """The home and working folder of one program."""

    def __init__(self, folder):
        self.folder, self.process = folder, None

    def start(self, command, env):
        env = {"PATH": os.environ["PATH"], "HOME": self.folder} | env
        pipes = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
        }
        self.process = subprocess.Popen(
            command, cwd=self.folder, env=env, text=True, start_new_session=True, **pipes
        )
        return self

    def finish(self, succeeds=True):
        """Gives all that it printed."""
        output, _ = self.process.communicate(timeout=PATIENCE)
        assert (self.process.returncode == 0) == succeeds, output
        return output

    def files(self):
        return sorted(path.stem for path in self.folder.glob("*.made"))


class ClaudeCode:
    name = "claude_code"
    model = "claude-opus-5-6"
    shell_tool, shell_field = "Bash", "command"

    def command(self, prompt):
        # The package's own launcher works only after its install script, which is not run.
        program = min(
            PACKAGES.glob("@anthropic-ai/claude-code-*/claude"), key=lambda p: len(str(p))
        )
        flags = ["--model", self.model, "--allowedTools=Bash", "--permission-mode=default"]
        return [program, "-p", prompt, *flags]

    def pointed_at(self, urls, key, prompt):
        """A command and its variables."""
        env = {"ANTHROPIC_BASE_URL": urls["anthropic"], "ANTHROPIC_AUTH_TOKEN": key}
        return self.command(prompt), env

    def shell(self, command):
        return Call("Bash", {"command": command})

    def args(self, command):
        """That call's arguments, as rules and approvers see them."""
        return self.shell(command).args


class Codex:
    """With its default model, whose shell is inside a freeform tool."""

    name = "codex"
    model = "gpt-6.3-astra"
    shell_tool, shell_field = "exec", "input"

    def command(self, prompt):
        # With analytics on and no network, it takes five seconds to exit.
        flags = ["--model", self.model, "-c", "analytics.enabled=false", "--skip-git-repo-check"]
        return [PACKAGES / ".bin/codex", "exec", *flags, "--sandbox=workspace-write", prompt]

    def pointed_at(self, urls, key, prompt):
        setting = ["-c", f"openai_base_url={json.dumps(urls['openai'])}"]
        return [*self.command(prompt), *setting], {"CODEX_API_KEY": key}

    def shell(self, command):
        return Call("exec", f"text(await tools.exec_command({json.dumps({'cmd': command})}))")

    def args(self, command):
        return {"input": self.shell(command).args}


CODING_AGENTS = [ClaudeCode(), Codex()]
