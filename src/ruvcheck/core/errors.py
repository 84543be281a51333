"""The one exception that users are meant to see, and the kinds of it that a reader recovers from."""


class InputError(ValueError):
    """Input that cannot be used. The message is one line that names the cause and the cure."""


class Unusable(InputError):
    """Why a fit's model cannot be used. Its tables may still serve."""


class Mismatch(Unusable):
    """The code, the estimates and the data do not give back the fit's objective function."""
