"""Argument parsers and error reporting for the command lines of the recipes and the studies."""

import argparse
import math
import os
import sys
from collections.abc import Callable

from lamella_train.errors import RecipeError

CPU_COUNT = len(os.sched_getaffinity(0))


def log_message(message: str) -> None:
    print(message, file=sys.stderr)


def run_command(command: Callable[[], None]) -> int:
    """Returns the exit status of `command`, and reports expected errors without a traceback."""
    try:
        command()
    except (RecipeError, OSError) as error:
        log_message(f"error: {error}")
        return 1
    except KeyboardInterrupt:
        log_message("Stopped. The same command resumes from the last checkpoint.")
        return 130
    return 0


def make_number_parser(
    convert: Callable[[str], float], is_valid: Callable[[float], bool], expected: str
) -> Callable[[str], float]:
    def parse_number(text: str) -> float:
        try:
            if is_valid(value := convert(text)):
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"expected {expected}, got '{text}'")

    return parse_number


parse_positive = make_number_parser(float, lambda value: 0 < value < math.inf, "a positive number")
parse_fraction = make_number_parser(float, lambda value: 0 < value <= 1, "a number in (0, 1]")
parse_count = make_number_parser(int, lambda value: value > 0, "a positive integer")
