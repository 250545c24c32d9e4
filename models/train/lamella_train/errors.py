"""The exception that the command line reports without a traceback."""


class RecipeError(Exception):
    """Invalid input or configuration. The message names the cause and the fix."""
