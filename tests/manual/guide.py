"""Following the guide as a reader would, in one folder."""

import os
import re
import subprocess
import sys
from pathlib import Path

_BLOCK = re.compile(r"^```(python|toml|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def followed(page, folder):
    """The page, with the output that its `console` blocks give now.

    Python is run. TOML whose first line is "# NAME.toml" is saved as that file, and "# Add to NAME.toml" is appended.
    """

    def follow(block):
        language, text = block.groups()
        if language == "python":
            _output([sys.executable, "-c", text], folder)
        elif language == "console":
            commands = re.findall(r"^\$ (.*)", text, re.MULTILINE)
            text = "".join(f"$ {command}\n{_output(['sh', '-c', command], folder)}" for command in commands)
        elif heading := re.match(r"# (Add to )?(\S+\.toml)\n", text):
            with (folder / heading[2]).open("a" if heading[1] else "w") as file:
                file.write(text)
        return f"```{language}\n{text}```"

    return _BLOCK.sub(follow, page)


def _output(command, folder):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(command, cwd=folder, env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert done.returncode == 0, f"{command[-1]}\n{done.stdout}\n{done.stderr}"
    return "".join(f"{line.rstrip()}\n" for line in done.stdout.splitlines())
