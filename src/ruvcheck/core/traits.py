"""What each reference can do. Checks and renderers ask this, and never for its name."""

from typing import NamedTuple


class Traits(NamedTuple):
    has_target: bool = True
    replayed: bool = False
    """A correct model's values come from replicates, and are not 0 and 1."""
    drawn: bool = False
    """The residuals are at draws of the effects."""
    through_pred: bool = False
    """Spread is the covariance of the individual with the population residual."""
    excess_only: bool = False
    """Too little spread cannot be told from shrinkage."""
    unshrunk: bool = False
    """No fitted effects have shrunk the residuals."""

    @property
    def raw(self) -> bool:
        """The residuals keep their units."""
        return not self.has_target

    @property
    def shrunken(self) -> bool:
        """Fitted effects have changed the residuals in ways that this reference cannot reproduce."""
        return self.through_pred or self.excess_only


TRAITS = {
    "replay": Traits(replayed=True),
    "draws": Traits(drawn=True),
    "table": Traits(through_pred=True),
    "bound": Traits(excess_only=True),
    "unit": Traits(unshrunk=True),
    "none": Traits(has_target=False),
}
