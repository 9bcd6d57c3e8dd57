"""Run the commands of a page of the manual in one shell, and hold their output to what the page shows."""

import os
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    """The page's code in that language, with each continued line joined to the next."""
    text = (ROOT / page).read_text().replace("\\\n", "")
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", text)


def sessions(page):
    """Each command of the page's console blocks, with the lines shown under it."""
    steps = re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", "".join(blocks(page, "console")))
    return [(command, shown.splitlines()) for command, shown in steps]


def scripts(page):
    """The Python blocks that the page has the reader save: their first line is a comment with the file's name."""
    return re.findall(r"(?ms)^```python\n# (\w+\.py)\b[^\n]*\n(.*?)^```", (ROOT / page).read_text())


def follow(page, folder, programs):
    """`programs` is the folder that holds rl-gate. A line of three dots stands for any lines."""
    steps = sessions(page)
    assert steps, f"{page} shows no command"
    for name, code in scripts(page):
        (folder / name).write_text(code)
    script = "".join(
        f"(exit ${{code:-0}}); {{ {command}; }} > .{n} 2>&1; code=$?\n" for n, (command, _) in enumerate(steps)
    )
    environment = {name: value for name, value in os.environ.items() if name not in ("GITHUB_ACTIONS", "PYTHONPATH")}
    environment |= {"PATH": f"{programs}:{os.environ['PATH']}", "LC_ALL": "C.UTF-8"}
    subprocess.run(["bash", "-c", script], cwd=folder, env=environment, check=True)
    for number, (command, shown) in enumerate(steps):
        printed = (folder / f".{number}").read_text()
        pattern = "".join(r"(?:.*\n)*?" if line == "..." else re.escape(line) + r"\n" for line in shown)
        assert re.fullmatch(pattern, printed), f"$ {command}\n{printed}"
