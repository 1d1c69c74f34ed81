"""Following the guide as a reader would, in one folder."""

import os
import re
import subprocess
import sys
from pathlib import Path

_BLOCK = re.compile(r"^```(python|toml|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def followed(page, folder):
    """The page, with the output that its `console` blocks give now.

    A block whose first line is "# NAME.py" or "# NAME.toml" is saved as that file, and "# Add to NAME.toml" is
    appended. Other Python is run.
    """

    def follow(block):
        language, text = block.groups()
        if not saved(text, folder) and language == "python":
            _output([sys.executable, "-c", text], folder)
        elif language == "console":
            commands = re.findall(r"^\$ (.*)", text, re.MULTILINE)
            text = "".join(f"$ {command}\n{_output(['sh', '-c', command], folder)}" for command in commands)
        return f"```{language}\n{text}```"

    return _BLOCK.sub(follow, page)


def saved(block, folder):
    """Whether the block names a file, to which it has then been written."""
    heading = re.match(r"# (Add to )?(\S+\.(?:toml|py))\n", block)
    if heading:
        with (folder / heading[2]).open("a" if heading[1] else "w") as file:
            file.write(block)
    return bool(heading)


def _output(command, folder):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(command, cwd=folder, env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert done.returncode == 0, f"{command[-1]}\n{done.stdout}\n{done.stderr}"
    return "".join(f"{line.rstrip()}\n" for line in done.stdout.splitlines())
