"""An error model in nlmixr2's language."""


def error_code(form: str, values: dict[str, str], t_df: float | None) -> str:
    forms = {
        "additive": "add(add.sd)",
        "exponential": "lnorm(add.sd)",
        "proportional": "prop(prop.sd)",
        "combined2": "add(add.sd) + prop(prop.sd) + combined2()",
        "power": "pow(prop.sd, power)",
    }
    starts = [f"{term.replace('_', '.')} <- {value}" for term, value in values.items()]
    line = f"cp ~ {forms[form]}"
    if t_df is not None:
        starts.append(f"nu <- fix({t_df:g})")
        line += " + dt(nu)"
    return "\n".join(["# in ini()", *starts, "# in model()", line])
