"""An endpoint's residuals in each simulated replicate or conditional draw."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ruvcheck.core.arrays import Floats, Ints, Mask
from ruvcheck.core.errors import InputError
from ruvcheck.core.prose import counted
from ruvcheck.core.study import Copies, Endpoint
from ruvcheck.tables import names
from ruvcheck.tables.assembly.alignment import Design, align, align_some, design_of
from ruvcheck.tables.assembly.placeholders import placeholders
from ruvcheck.tables.assembly.residuals import Rule
from ruvcheck.tables.fit import Stack
from ruvcheck.tables.formats import cells
from ruvcheck.tables.messages import about, listing, shown
from ruvcheck.tables.roles.censoring import flagged, under
from ruvcheck.tables.roles.naming import by_name, missing
from ruvcheck.tables.roles.rows import Records
from ruvcheck.tables.roles.scale import on_one_scale
from ruvcheck.tables.roles.times import in_hours


class Versions:
    """A stack of a study's versions, read by the observed study's own roles and rules."""

    def __init__(self, observed: Records, stack: Stack, field: str) -> None:
        """`field` is the endpoint's field to fill: "replicates" or "draws"."""
        self.observed, self.stack, self.field = observed, stack, field
        self.n_copies = int(stack.copy.max()) + 1
        columns = stack.frame.columns
        alike = {role: names.spelled(columns, column) for role, column in observed.roles.items()}
        roles = by_name(columns, {role: column for role, column in alike.items() if column})
        if "endpoint" not in observed.roles or not alike["endpoint"]:
            roles.pop("endpoint", None)
        for role in {"cens", "sd"} - observed.roles.keys():
            roles.pop(role, None)
        with about(stack.name):
            if "subject" not in roles:
                raise missing("subject", "add ID to it", columns, None)
            frame = cells.tidy(stack.frame, keep=[roles["subject"]])
            if "time" in roles:
                frame = frame.with_columns(in_hours(frame[roles["time"]]))
        self.records = on_one_scale(Records(frame, roles, observed.fit, stack.copy))

    def attached_to(self, endpoint: Endpoint, index: int, rule: Rule) -> Endpoint:
        """The endpoint with its copies. One that the stack does not cover comes back with a note."""
        if "endpoint" in self.records.roles and endpoint.name not in self.records.endpoints[1]:
            return replace(endpoint, notes=(*endpoint.notes, f"The {self.field} do not cover this endpoint."))
        with about(self.stack.name):
            theirs, mine = self._aligned(endpoint, index)
            place = np.full(self.observed.frame.height, -1)
            place[endpoint.record] = np.arange(len(endpoint.record))
            row = place[mine]
            shared = (row >= 0) & self.records.observed[theirs]
            theirs, row = theirs[shared], row[shared]
            measured = ~self._censored(endpoint, theirs, row)
            theirs, row = theirs[measured], row[measured]
            records = self._with_dv(endpoint, theirs, row)
            copies = self._copies(records, self._usable(records, rule, endpoint), theirs, row, endpoint)
        return replace(endpoint, **{self.field: copies})  # type: ignore[arg-type]

    def _aligned(self, endpoint: Endpoint, index: int) -> tuple[Ints, Ints]:
        mine, theirs = design_of(self.observed), design_of(self.records, self.observed.subjects)
        for my_rows, their_rows in self._ways_to_match(endpoint, index):
            if len(their_rows) == self.n_copies * len(my_rows) and (
                found := align(mine.at(my_rows), theirs.at(their_rows), self.n_copies)
            ):
                return found
        own = self.records.observed
        if "endpoint" in self.records.roles:
            own = own & (self.records.endpoints[0] == self.records.endpoints[1].index(endpoint.name))
        mine, theirs = mine.at(endpoint.record), theirs.at(np.flatnonzero(own))
        # Simulated values under the limit may have been dropped before the re-evaluation, as real ones were.
        if self.field == "replicates" and endpoint.limit is not None and (found := align_some(mine, theirs)):
            return found
        raise self._mismatch(mine, theirs)

    def _ways_to_match(self, endpoint: Endpoint, index: int) -> Iterator[tuple[Ints, Ints]]:
        """Either table may hold every record, only observations, or only this endpoint's."""
        mine, theirs = self.observed, self.records
        own = mine.observed & (mine.endpoints[0] == index)
        my_rows = [np.flatnonzero(own), endpoint.record, endpoint.record[~endpoint.censored]]
        if "endpoint" in theirs.roles:
            labelled = theirs.endpoints[0] == theirs.endpoints[1].index(endpoint.name)
            yield from ((rows, np.flatnonzero(labelled & theirs.observed)) for rows in my_rows)
        everything = [np.flatnonzero(mine.subject >= 0), np.flatnonzero(mine.observed)]
        for their_rows in (np.flatnonzero(theirs.subject >= 0), np.flatnonzero(theirs.observed)):
            yield from (
                (rows, their_rows) for rows in everything + ([] if "endpoint" in theirs.roles else my_rows)
            )

    def _mismatch(self, mine: Design, theirs: Design) -> InputError:
        labels, cause = (
            self.observed.subjects,
            "its times or its rows differ between copies or from the fit's",
        )
        wanted = np.bincount(mine.subject, minlength=len(labels))
        found = np.bincount(theirs.subject[theirs.subject >= 0], minlength=len(labels)) / self.n_copies
        if (theirs.subject < 0).any():
            cause = "it has subjects that the fit has not"
        elif (wanted != found).any():
            who = int((wanted != found).argmax())
            in_fit = counted(wanted[who], "observation")
            cause = f"subject {shown(labels[who])} has {in_fit} in the fit and {found[who]:g} here"
        hint = "replicate" if self.field == "replicates" else "draw"
        return InputError(
            f"does not line up with the observed study: read as {counted(self.n_copies, hint)}, {cause}. "
            f"Each must repeat the fit's rows; name the column that numbers them with --{hint}"
        )

    def _censored(self, endpoint: Endpoint, theirs: Ints, row: Ints) -> Mask:
        as_observed = endpoint.censored[row]
        if self.field == "draws":
            return as_observed
        flag = flagged(self.records, theirs)[0] != 0
        if endpoint.limit is None:
            return flag if "cens" in self.records.roles else as_observed
        dv, limit = self.records.numbers("dv"), endpoint.limit[row]
        if dv is None and endpoint.limit_source:
            return flag
        if dv is None:
            raise InputError("has no DV column, which the limit of quantification must be applied to: add it")
        # A simulation that only copies the data set's flags says nothing by them.
        fresh = flag if (flag != as_observed).any() else flag & np.isnan(limit)
        return fresh | under(dv[theirs], limit)

    def _with_dv(self, endpoint: Endpoint, theirs: Ints, row: Ints) -> Records:
        """Draws are of the real observations, so their table need not repeat those."""
        records = self.records
        if self.field != "draws" or "dv" in records.roles or endpoint.dv is None:
            return records
        dv = np.full(records.frame.height, np.nan)
        dv[theirs] = endpoint.dv[row]
        return Records(records.frame.with_columns(_dv=dv), {**records.roles, "dv": "_dv"}, records.fit)

    def _usable(self, records: Records, rule: Rule, endpoint: Endpoint) -> Rule:
        """The rule, or else one that gives the same residuals on the observed study."""
        options = [rule]
        if rule.error:
            options.append(replace(rule, column=None, sd_column=False, divisor=1.0))
        supplied = self.observed.numbers("iwres")
        if supplied is not None and not rule.column:
            measured = ~endpoint.censored
            if np.allclose(supplied[endpoint.record[measured]], endpoint.z[measured], rtol=0.01, atol=0.01):
                options.append(replace(rule, column="iwres", divisor=1.0))
        for option in options:
            if all(role in records.roles for role in option.needs):
                return option
        absent = [self.observed.roles[role] for role in rule.needs if role not in records.roles]
        raise InputError(
            f"lacks {listing(absent)}, from which the observed residuals come: add it to the table"
        )

    def _copies(self, records: Records, rule: Rule, theirs: Ints, row: Ints, endpoint: Endpoint) -> Copies:
        sd, ipred = rule.sd(records, theirs), records.values("ipred", theirs)
        z, copy = rule.z(records, theirs, sd), self.stack.copy[theirs]
        keep = np.isfinite(z)
        for values in (ipred, None if sd is None else np.where(sd > 0, sd, np.nan)):
            keep &= True if values is None else np.isfinite(values)
        if rule.column and rule.kind != "raw":
            subject = copy * len(self.observed.subjects) + endpoint.subject[row]
            keep[keep] = ~placeholders(z[keep], None, None, subject[keep])[0]
        if not keep.any():
            raise InputError("holds no usable residual: simulations must be re-evaluated, as with MAXEVAL=0")
        order = np.flatnonzero(keep)[np.lexsort((row[keep], copy[keep]))]

        def kept(values: Floats | None) -> Floats | None:
            return None if values is None else values[order]

        return Copies(copy=copy[order], row=row[order], z=z[order], ipred=kept(ipred), sd=kept(sd))
