"""Turns the kernels and a model's syntax tree into machine code, in memory, through llvmlite.

A replay evaluates a model millions of times, and the model is known only once a run has been read. numba
would take seconds for each model and as many again on first use; this takes a tenth of one.

`workspace` lays out the state, `translate` and `values` write LLVM text, and `machine` compiles and calls
it. The code is for the platform's baseline CPU, is called as a C function of one pointer, and itself calls
only the C library.

A kernel is a module-level function with annotated parameters. It may use:

- `float`, `int`, `bool`, and flat arrays, `Floats` and `Ints`. `a[i:]` is a pointer into `a`. Indices are
  not checked and never count from the end. A local keeps the type of its first value.
- `+ - * / **`, single comparisons, `not`, `and`, `or` and `x if test else y`. The last three evaluate all
  their parts. Nothing raises: a division by 0 gives an infinity or NaN.
- Assignment, also of tuples; `if`, `while`, `for` over `range` without a step, `break`, `continue`, `return`.
- Its module's numbers and tuples of numbers; other kernels, without recursion; `int`, `float`, `bool`, `abs`,
  `min` and `max` of two values; and the functions listed in `values`, of which `floor` gives a float.
- `s`, the workspace, whose methods are the model's hooks. Some of its fields are constants of the model:
  under `if s.flag`, `if s.count > 0` or `if s.count == 1`, only the branch taken is compiled.
"""
