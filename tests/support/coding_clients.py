"""The real Claude Code and Codex, started by the Connect page's snippets, with nothing else to reach."""

import html
import re
import shlex
import subprocess
import sys

from tests.support import programs
from tests.support.upstream import Answer, Upstream

_CODEX_SETTINGS = (
    "analytics.enabled=false",
    "check_for_update_on_startup=false",
    "features.plugins=false",
    "features.apps=false",
)


def snippets_for(api, model=""):
    page = api.pages.get(f"/console/connect/?model={model}").text
    assert "Tools that a client runs by itself are governed too." in page
    found = re.findall(r'<pre id="(.*?)".*?>(.*?)</pre>', page, re.DOTALL)
    return {name: html.unescape(text) for name, text in found}


class CodingClients:
    def __init__(self, api, key, folder):
        self._api, self._key = api, key
        #: What they work in, and their home.
        self.folder, self._home = folder / "project", folder / "home"
        self.folder.mkdir()
        self._home.mkdir()
        self._codex_options = []

    def add_hooks(self, key):
        """Saves the page's hooks where it says to, with a `soit` command that has this key."""
        snippets = snippets_for(self._api)
        for name, path in {"claude-code": ".claude/settings.json", "codex": ".codex/hooks.json"}.items():
            (self._home / path).parent.mkdir()
            (self._home / path).write_text(snippets[f"{name}-hooks.json"])
        (command := self._home / "soit").write_text(
            f'#!/bin/sh\nSOIT_API_KEY={key.token} exec {shlex.quote(sys.executable)} -m soit_site "$@"\n'
        )
        command.chmod(0o700)
        # A person would trust the hooks in Codex's interactive screen.
        self._codex_options = ["--dangerously-bypass-hook-trust"]

    def claude(self, task, *options, model="fast"):
        program = _program("@anthropic-ai/claude-code-linux-*/claude")
        arguments = shlex.join(["-p", task, *options])
        # The snippet's last line would open the interactive screen.
        start = f'claude() {{ if [ $# = 0 ]; then set -- {arguments}; fi; {program} "$@"; }}'
        return self._run(start, snippets_for(self._api, model)["claude-code.sh"])

    def codex(self, task, *options, model="fast"):
        program = _program("@openai/codex-linux-*/vendor/*/bin/codex")
        settings = shlex.join(part for one in _CODEX_SETTINGS for part in ("-c", one))
        arguments = shlex.join([*self._codex_options, *options, task])
        start = f'codex() {{ {program} exec --skip-git-repo-check {settings} "$@" {arguments}; }}'
        return self._run(start, snippets_for(self._api, model)["codex.sh"])

    def _run(self, start, snippet):
        with Upstream() as proxy:
            proxy.default = Answer(status=403)
            environment = {
                "PATH": f"/usr/bin:/bin:{self._home}",
                "HOME": str(self._home),
                "SOIT_API_KEY": self._key.token,
                "HTTP_PROXY": proxy.url,
                "HTTPS_PROXY": proxy.url,
                "NO_PROXY": "127.0.0.1",
                "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
                "DISABLE_AUTOUPDATER": "1",
            }
            return subprocess.run(
                ["/bin/bash", "-c", f"{start}\n{snippet}"],
                env=environment,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=120,
                check=False,
            )


def _program(pattern):
    found = next(programs.node_packages().glob(pattern), None)
    return shlex.quote(
        str(found or programs.unavailable(f"{pattern} is not installed. Run `make mcp-programs`."))
    )
