"""Leads editable installs of the user's checkout to the slot that stands in for it.

Python imports this at start-up, after the .pth files that editable installs consist of.
"""

import os
import sys


def _beneath(path: str, root: str) -> bool:
    return (path + os.sep).startswith(root + os.sep)


def _listed_paths() -> "list[str]":
    """The folders that the .pth files of this environment name."""
    paths = []
    for folder in sys.path:
        if folder.endswith("-packages") and os.path.isdir(folder):
            for name in sorted(name for name in os.listdir(folder) if name.endswith(".pth")):
                with open(os.path.join(folder, name), "rb") as file:
                    lines = os.fsdecode(file.read()).splitlines()
                plain = [line for line in lines if line and not line.startswith(("#", "import"))]
                paths += [os.path.normpath(os.path.join(folder, line)) for line in plain]
    return paths


def _redirect(checkout: str, slot: str) -> None:
    # An interpreter that lives in the checkout keeps its own library and packages.
    prefixes = map(os.path.realpath, (sys.prefix, sys.base_prefix, slot))
    staying = [path for path in prefixes if path != checkout and _beneath(path, checkout)]

    def moved(path: str) -> str:
        real = os.path.realpath(path) if os.path.isabs(path) else path
        installed = "site-packages" in real.split(os.sep)
        if not _beneath(real, checkout) or installed or any(_beneath(real, p) for p in staying):
            return path
        return slot + real[len(checkout) :]

    # Python has passed over these, since the sandbox hides the checkout.
    hidden = [path for path in _listed_paths() if moved(path) != path and path not in sys.path]
    sys.path[:] = map(moved, sys.path + hidden)
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable__"):  # setuptools
            packages = getattr(module, "MAPPING", {})
            packages.update({package: moved(path) for package, path in packages.items()})
            for paths in getattr(module, "NAMESPACES", {}).values():
                paths[:] = map(moved, paths)
        elif name == "editables.redirector":  # Hatch and PDM
            modules = module.RedirectingFinder._redirections
            modules.update({key: moved(path) for key, path in modules.items()})


def _run_shadowed() -> None:
    """Runs the sitecustomize that this one hides, if there is one."""
    here = os.path.dirname(__file__)
    sys.path[:] = [path for path in sys.path if path != here]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


if "DEEPCODE_PYTHON_FROM" in os.environ:
    _redirect(os.environ["DEEPCODE_PYTHON_FROM"], os.environ["DEEPCODE_PYTHON_TO"])
_run_shadowed()
