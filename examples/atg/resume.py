#!/usr/bin/env python3
"""An agent loop that meets a rate limit, saves, is killed, and resumes.

    python3 examples/atg/resume.py [ATG_COMMAND ...]

It needs only Python and atg. The provider is simulated, and the checkpoints
go to a temporary folder.
"""
import itertools, json, os, subprocess, sys, tempfile, time

WORK, PAGES, TOKENS_PER_PAGE = "reports/demo", 5, 3000


class Provider:
    """Allows 10,000 tokens, and refills them a second after they run short."""

    def __init__(self):
        self.tokens, self.refill_at, self.sent = 10_000, None, []

    def summarize(self, page):
        if self.refill_at and time.monotonic() >= self.refill_at:
            self.tokens, self.refill_at = 10_000, None
        if self.tokens < TOKENS_PER_PAGE:
            sys.exit("429: rate limit exceeded")
        self.tokens -= TOKENS_PER_PAGE
        self.sent.append(page)
        if self.tokens < TOKENS_PER_PAGE:
            self.refill_at = time.monotonic() + 1
        headers = {"X-RateLimit-Remaining-Tokens": str(self.tokens), "X-RateLimit-Reset-Tokens": "1s"}
        return f"summary of page {page}", headers


class Guard:
    """A minimal MCP client on stdio. A real agent uses its SDK's."""

    def __init__(self, command):
        self.ids = itertools.count()
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8")
        self.request("initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo={"name": "resume", "version": "1"})
        self.send(method="notifications/initialized")

    def send(self, **message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self.process.stdin, flush=True)

    def request(self, method, **params):
        self.send(id=next(self.ids), method=method, params=params)
        return json.loads(self.process.stdout.readline())["result"]

    def call(self, tool, **arguments):
        result = self.request("tools/call", name=tool, arguments=arguments)
        if result.get("isError"):
            sys.exit(result["content"][0]["text"])
        return result["structuredContent"]


def agent(guard, provider):
    """Works until done, or until told to pause; then returns the seconds to wait."""
    summaries, headers = [], {}
    loaded = guard.call("load_checkpoint", work_id=WORK)
    if "warning" in loaded:
        sys.exit(loaded["warning"])
    if loaded["status"] == "ok":
        summaries = loaded["checkpoint"]["data"]["summaries"]
        print(f"resuming at page {len(summaries) + 1}")

    for page in range(len(summaries) + 1, PAGES + 1):
        advice = guard.call("check_usage", estimated_tokens=TOKENS_PER_PAGE, headers=headers)
        print(f"page {page}: {advice['action']}: {advice['reason']}")
        if advice["action"] == "pause":
            guard.call("save_checkpoint", work_id=WORK, data={"summaries": summaries}, token_snapshot=advice)
            return advice["retry_after_seconds"]
        summary, headers = provider.summarize(page)
        summaries.append(summary)
        guard.call("save_checkpoint", work_id=WORK, data={"summaries": summaries})
    guard.call("mark_done", work_id=WORK)
    return None


def main(command):
    provider = Provider()
    guard = Guard(command)
    while (wait := agent(guard, provider)) is not None:
        guard.process.kill()
        guard.process.wait()
        print(f"killed atg and dropped the agent's state; waiting {wait} s")
        time.sleep(wait)
        guard = Guard(command)
    guard.process.communicate()
    assert provider.sent == list(range(1, PAGES + 1)), provider.sent
    print(f"done: pages {provider.sent}, each sent once")


with tempfile.TemporaryDirectory() as folder:
    os.environ["ATG_DB_PATH"] = os.path.join(folder, "checkpoints.db")
    main(sys.argv[1:] or ["atg"])
