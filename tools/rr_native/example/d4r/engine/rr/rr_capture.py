"""Stand-in: where a stage's launch lies in a capture."""

from pathlib import Path


def launch_folder(capture, stage, frame):
    folders = [folder for folder in Path(capture, "replay").iterdir() if f"swin_{stage}" in folder.name]
    return sorted(folders)[int(frame) - 1]
