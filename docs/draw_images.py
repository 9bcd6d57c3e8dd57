"""Draw docs/images from real runs and a real server, in Chromium: `python docs/draw_images.py`."""

import re
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from rl_gate_tape import Recorder

IMAGES = Path(__file__).resolve().with_name("images")
sys.path.insert(0, str(IMAGES.parents[1] / "tests"))

from support.browser import chromium, visit  # noqa: E402
from support.command import rl_gate  # noqa: E402
from support.server import serve_process  # noqa: E402

WINDOW = {"width": 1100, "height": 800}
MARGIN = 8


def train_as_the_tutorial_does(*arguments):
    script = re.search(r"```python\n(# train.py.*?)```", IMAGES.with_name("tutorial.md").read_text(), re.DOTALL)[1]
    subprocess.run([sys.executable, "-c", script, *arguments], check=True)


def turn(reasoning, call_id, tool, result, **arguments):
    call = {"id": call_id, "type": "function", "function": {"name": tool, "arguments": arguments}}
    return [
        {"role": "assistant", "reasoning_content": reasoning, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call_id, "content": result},
    ]


def record_an_agent(path):
    messages = [
        *turn("First, see what fails.", "call-1", "bash", "FAILED test_mean: 2 != 2.5", cmd="pytest -q"),
        *turn("It rounds down.", "call-2", "edit", "1 line changed", path="mean.py", old="//", new="/"),
        *turn("Run the tests again.", "call-3", "bash", "4 passed", cmd="pytest -q"),
        {"role": "assistant", "content": "mean() used integer division. The tests pass now."},
    ]
    with Recorder(path, run_id="agent", text=True) as tape, tape.round(0) as current:
        current.add_group([1.0], successes=[True], task_id="fix-mean", prompt="Fix the tests.", completions=[messages])


def draw(browser, url, name, down_to):
    """The page from its top to the end of the first element that `down_to` selects."""
    with visit(browser, url, WINDOW) as page:
        page.wait_for_load_state("networkidle")
        last = page.locator(down_to).first.bounding_box()
        clip = {"x": 0, "y": 0, "width": WINDOW["width"], "height": last["y"] + last["height"] + MARGIN}
        page.screenshot(path=IMAGES / f"{name}.png", full_page=True, clip=clip)


def main():
    with tempfile.TemporaryDirectory() as folder, chdir(folder), serve_process() as (_, url), chromium() as browser:
        rl_gate("demo", "--fault", "collapse", "--keep", "exp-7")
        train_as_the_tutorial_does("exp-1", "add")
        train_as_the_tutorial_does("exp-2", "add", "subtract")
        Path("agent").mkdir()
        record_an_agent("agent/run.jsonl")
        for run in ("exp-7", "exp-1", "exp-2", "agent"):
            assert rl_gate("push", f"{run}/run.jsonl", "--run", run, "--server", url).code == 0
            rl_gate("status", run, "--judge", "--server", url)
        rl_gate("judge", "exp-7/run.jsonl", "--html", "report.html")

        draw(browser, Path("report.html").resolve().as_uri(), "report", "#checkpoints")
        draw(browser, f"{url}/runs/exp-7", "run", "#checkpoints")
        draw(browser, f"{url}/compare?a=exp-1&b=exp-2", "compare", "#domains")
        draw(browser, f"{url}/runs/agent/samples?at=0.train.0.0.0", "turns", "article")


if __name__ == "__main__":
    main()
