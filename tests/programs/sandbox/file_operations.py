"""Seeded operations on small trees of files. It prints what each gave, and then the trees.

python file_operations.py make|change|show FOLDER TREES
"""

import errno
import glob
import os
import random
import shutil
import stat
import sys
import tempfile

NAMES = ("a", "b", "c", "link")


def write(path, text, mode="w"):
    with open(path, mode) as file:
        file.write(text)


def read(path):
    with open(path) as file:
        return file.read()


def make():
    for folder in ("a/a", "a/b", "b", "elsewhere"):
        os.makedirs(folder)
    for path in ("c", "a/c", "a/a/a", "a/a/b", "b/a", "elsewhere/a"):
        write(path, f"real {path}")
    os.symlink("a/a", "link")
    os.symlink("../c", "b/link")
    os.symlink(os.path.abspath("elsewhere"), "a/link")


def replace_by_draft(path, text):
    descriptor, draft = tempfile.mkstemp(dir=os.path.dirname(path) or ".")
    os.write(descriptor, text.encode())
    os.close(descriptor)
    try:
        os.replace(draft, path)
    except OSError:
        os.unlink(draft)
        raise


def from_inside(folder, name, text):
    start = os.getcwd()
    os.chdir(folder)
    try:
        write(name, text, "a")
        return os.path.relpath(os.getcwd(), start), sorted(os.listdir()), read(name)
    finally:
        os.chdir(start)


def describe(path):
    status = os.stat(path)
    return (status.st_size, status.st_mode) if stat.S_ISREG(status.st_mode) else "folder"


def change_mode(path):
    if os.path.isfile(path):
        os.chmod(path, 0o640)


def operations(path, other, text):
    return [
        lambda: write(path, text),
        lambda: write(path, text, "a"),
        lambda: write(path, text, "x"),
        lambda: write(path, text, "r+"),
        lambda: read(path),
        lambda: describe(path),
        lambda: os.path.lexists(path),
        lambda: os.access(path, os.R_OK),
        lambda: sorted(os.listdir(path)),
        lambda: sorted(glob.glob(f"{path}/*/*")),
        lambda: os.path.relpath(os.path.realpath(path)),
        lambda: os.mkdir(path),
        lambda: os.makedirs(path, exist_ok=True),
        lambda: os.rmdir(path),
        lambda: os.unlink(path),
        lambda: shutil.rmtree(path),
        lambda: os.rename(path, other),
        lambda: os.rename(other, path),
        lambda: os.symlink(other, path),
        lambda: os.symlink(os.path.abspath(other), path),
        lambda: os.truncate(path, 3),
        lambda: change_mode(path),
        lambda: shutil.copy2(path, other) and None,
        lambda: replace_by_draft(path, text),
        lambda: from_inside(path, os.path.basename(other), text),
    ]


def change(seed):
    draw = random.Random(seed)
    for number in range(40):
        path, other = ("/".join(draw.choices(NAMES, k=draw.choice((1, 1, 2, 2, 3)))) for _ in "12")
        if draw.random() < 0.1:
            path = f"a/../{path}" if os.path.isdir("a") and not os.path.islink("a") else path
        operation = draw.choice(operations(path, other, f"new {number}"))
        try:
            result = operation()
        except OSError as error:
            # Where two reasons hold, file systems differ in which they give.
            result = "exists" if error.errno == errno.EEXIST else "failed"
        print(seed, operation.__code__.co_firstlineno, path, other, result)


def show(folder="."):
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.is_symlink():
            print(entry.path, "->", os.readlink(entry.path).removeprefix(os.getcwd()))
        elif entry.is_dir():
            print(entry.path)
            show(entry.path)
        else:
            print(entry.path, describe(entry.path), read(entry.path))


action, folder, trees = sys.argv[1], os.path.abspath(sys.argv[2]), int(sys.argv[3])
for seed in range(trees):
    if action == "make":
        os.makedirs(f"{folder}/{seed}/x/y/z")  # deep enough for links that lead up
    os.chdir(f"{folder}/{seed}/x/y/z")
    if action == "make":
        make()
    elif action == "change":
        change(seed)
    if action != "make":
        show()
