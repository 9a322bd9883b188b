"""The argument parser that every tool uses."""

import argparse
from typing import Any


class Parser(argparse.ArgumentParser):
    """An `ArgumentParser` that asks for the terminal's width only when it prints.

    argparse asks for each argument that is added, and imports shutil and three compression libraries to do so.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self._printing_formatter = options.pop("formatter_class", argparse.HelpFormatter)
        options["formatter_class"] = lambda prog: self._printing_formatter(prog, width=1000)
        super().__init__(*arguments, **options)

    def format_usage(self) -> str:
        self.formatter_class = self._printing_formatter
        return super().format_usage()

    def format_help(self) -> str:
        self.formatter_class = self._printing_formatter
        return super().format_help()
