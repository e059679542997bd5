"""The errors that reach a user as one message."""


class AssayError(Exception):
    """A bad model, input or option. The command line prints it and exits with 2."""


class ModelError(AssayError):
    """A model that cannot be read, or that breaks the standard."""


class InputError(AssayError):
    """Inputs that cannot be read, or that the model does not accept."""


class OptionError(AssayError):
    """An option, subject or output path that cannot be used."""


class LimitError(AssayError):
    """Work past one of the stated limits."""


class NoRuleError(AssayError):
    """An operator, attribute or type whose meaning we do not hold. A check is then inconclusive."""


class Violation(Exception):
    """A broken requirement of a rule. The walk adds the node and raises it as a model error."""
