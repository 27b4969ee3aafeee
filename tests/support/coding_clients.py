"""The real Claude Code and Codex, started by the Connect page's snippets, with nothing else to reach."""

import html
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from tests.support import programs
from tests.support.apps import answer
from tests.support.network import eventually
from tests.support.upstream import Answer, Upstream

_CODEX_SETTINGS = (
    "analytics.enabled=false",
    "check_for_update_on_startup=false",
    "features.plugins=false",
    "features.apps=false",
)
_CODEX_OPTIONS = shlex.join(part for one in _CODEX_SETTINGS for part in ("-c", one))
_CLAUDE, _CODEX = "@anthropic-ai/claude-code-linux-*/claude", "@openai/codex-linux-*/vendor/*/bin/codex"


def snippets_for(api, model=""):
    page = api.pages.get(f"/console/connect/?model={model}").text
    assert "Tools that a client runs by itself are governed too." in page
    found = re.findall(r'<pre id="(.*?)".*?>(.*?)</pre>', page, re.DOTALL)
    return {name: html.unescape(text) for name, text in found}


class CodingClients:
    def __init__(self, api, key, folder):
        """With no key, they use the snippets for a person who has run `soit login`."""
        self._api, self._key, self._way = api, key, "" if key else "-login"
        #: What they work in, and their home.
        self.folder, self._home = folder / "project", folder / "home"
        self.folder.mkdir()
        self._home.mkdir()
        self._codex_options = []
        if key is None:
            self._add_command()
            (saved := self._home / ".config/soit/login.json").parent.mkdir(parents=True)
            saved.write_text(json.dumps({"url": api.url, **api.tokens}))

    def _add_command(self, variables=""):
        (command := self._home / "soit").write_text(
            f'#!/bin/sh\n{variables} exec {shlex.quote(sys.executable)} -m soit_site "$@"\n'
        )
        command.chmod(0o700)

    def add_hooks(self, key):
        """Saves the page's hooks where it says to, with a `soit` command that has this key."""
        snippets = snippets_for(self._api)
        for name, path in {"claude-code": ".claude/settings.json", "codex": ".codex/hooks.json"}.items():
            (self._home / path).parent.mkdir()
            (self._home / path).write_text(snippets[f"{name}-hooks.json"])
        self._add_command(f"SOIT_API_KEY={key.token}")
        # A person would trust the hooks in Codex's interactive screen.
        self._codex_options = ["--dangerously-bypass-hook-trust"]

    def claude(self, task, *options, model="fast"):
        program = _program(_CLAUDE)
        arguments = shlex.join(["-p", task, *options])
        # The snippet's last line would open the interactive screen.
        start = f'claude() {{ if [ "$1" != mcp ]; then set -- "$@" {arguments}; fi; {program} "$@"; }}'
        return self._run(start, snippets_for(self._api, model)[f"claude-code{self._way}.sh"])

    def codex(self, task, *options, model="fast"):
        program = _program(_CODEX)
        arguments = shlex.join([*self._codex_options, *options, task])
        start = f'codex() {{ {program} exec --skip-git-repo-check {_CODEX_OPTIONS} "$@" {arguments}; }}'
        return self._run(start, snippets_for(self._api, model)[f"codex{self._way}.sh"])

    def sign_in_to_mcp(self, client):
        """Runs the page's snippet in a terminal, and allows the app on the page that it names."""
        claude, codex = _program(_CLAUDE), _program(_CODEX)
        start = f'claude() {{ {claude} "$@"; }}; codex() {{ {codex} {_CODEX_OPTIONS} "$@"; }}'
        (screen := self._home / "screen").touch()
        start += f"; export BROWSER=/bin/true; exec > {screen} 2>&1"
        snippet, pages = snippets_for(self._api)[f"{client}-mcp-login.sh"], self._api.pages
        terminal, keyboard = os.openpty()
        with ThreadPoolExecutor() as pool, os.fdopen(terminal), os.fdopen(keyboard):
            work = pool.submit(self._run, start, snippet, keyboard)
            shown = eventually(lambda: re.search(r"(http\S+/oauth/authorize\S+)\s", screen.read_text()))
            pages.http.get(answer(pages, shown[1]).headers["Location"])
            assert work.result().returncode == 0, screen.read_text()

    def _run(self, start, snippet, stdin=subprocess.DEVNULL):
        with Upstream() as proxy:
            proxy.default = Answer(status=403)
            environment = {
                "PATH": f"/usr/bin:/bin:{self._home}",
                "HOME": str(self._home),
                **({"SOIT_API_KEY": self._key.token} if self._key else {}),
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
                stdin=stdin,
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
