"""Real Claude Code and Codex: how to start each, and how its model asks for a shell command."""

import json
from pathlib import Path

from standin import Call

PACKAGES = Path(__file__).with_name("node_modules")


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
